"""Detection names the right line inside transforms, in half precision and in complex tensors."""

import json
import weakref

import pytest

from tests.autograd_core.engines import leaf, on_both_engines

PROGRAMS = """
import autograd_core as torch
from autograd_core import func

batch = torch.tensor([[1.0, 2.0], [0.0, 0.0]])

def length(x):
    squares = (x * x).sum()
    return squares.sqrt()  # nan-gradient

def logarithm(x):
    shifted = x - 1.5
    return shifted.log().square().sum()  # nan-forward

def overwritten(x):
    y = x.exp()
    y += 1  # inplace-conflict
    return y.sum()

def overflowing(x):
    with torch.autocast("cpu", torch.float16):
        y = (x * 300) @ (x * 300).t()  # overflow
    return y.float().square().sum()

def whitened(x):
    spectrum = torch.fft.rfft(x)
    flat = spectrum / spectrum.abs()  # complex-division
    return torch.fft.irfft(flat).square()

def phase(x):
    z = torch.complex(x, x.flip(-1))
    return z.sqrt().imag  # complex-root

def cepstrum(x):
    spectra = torch.stft(x.repeat(1, 4), 4, window=torch.hann_window(4), return_complex=True)
    logs = torch.view_as_real(spectra).square().sum(-1).log()  # silent-frame
    return torch.fft.ifft(torch.polar(logs, logs)).abs()

def one_part(x):
    z = torch.complex(x, x)
    z.imag.sub_(1.5).log_()  # imaginary-part
    return (z * z).real

def other_part(x):
    z = torch.complex(x, (x.detach() - 1.5).log())
    return z.real.square()

def conjugated(x):
    z = (x * 1j).exp()
    z.real.add_(1)  # write-to-part
    return z.conj().abs()

def roots(x):
    return torch.linalg.eigvals(x).log().real  # zero-eigenvalue

def backward(loss, x):
    loss(x.clone().requires_grad_()).sum().backward()
"""
CASES = {
    "func.grad(length)(batch[1])": "nan-gradient",
    "func.vmap(func.grad(length))(batch)": "nan-gradient",
    "func.jacrev(length)(batch[1])": "nan-gradient",
    "func.hessian(length)(batch[1])": "nan-gradient",
    "backward(func.vmap(length), batch)": "nan-gradient",
    "backward(length, batch[1].bfloat16())": "nan-gradient",
    "func.grad(logarithm)(batch[0])": "nan-forward",
    "backward(func.vmap(logarithm), batch)": "nan-forward",
    "backward(logarithm, batch.bfloat16())": "nan-forward",
    "func.grad(overwritten)(batch[0])": "inplace-conflict",
    "func.vmap(func.grad(overwritten))(batch)": "inplace-conflict",
    "func.hessian(overwritten)(batch[0])": "inplace-conflict",
    "backward(func.vmap(overwritten), batch)": "inplace-conflict",
    "backward(overflowing, batch)": "overflow",
    "backward(whitened, batch)": "complex-division",
    "backward(phase, batch)": "complex-root",
    "backward(cepstrum, batch)": "silent-frame",
    "backward(one_part, batch)": "imaginary-part",
    "backward(conjugated, batch)": "write-to-part",
    "backward(roots, batch)": "zero-eigenvalue",
}
CLEAN = [
    "backward(whitened, batch[0])",
    "backward(phase, batch + 1)",
    "backward(other_part, batch)",
    "func.vmap(func.grad(length))(batch + 1)",
    "func.hessian(length)(batch[0])",
    "func.jvp(length, (batch[0],), (batch[0],))",
    "backward(func.vmap(func.grad(length)), batch + 1)",
    "backward(lambda x: func.jvp(length, (x,), (batch[0],))[1], batch[0])",
]


def test_each_fault_gets_its_line(pytester):
    calls = [*CASES, *CLEAN]
    tests = "".join(f"\ndef test_{number}():\n    {call}\n" for number, call in enumerate(calls))
    source = pytester.makepyfile(test_it=PROGRAMS + tests).read_text().splitlines()
    result = pytester.runpytest_subprocess("--autograd-anomaly", "--autograd-report=report.json")
    result.assert_outcomes(failed=len(CASES), passed=len(CLEAN), warnings=0)
    found = {}
    for finding in json.loads((pytester.path / "report.json").read_text())["findings"]:
        (line,) = (span["line"] for span in finding["spans"] if span["role"] == "cause")
        call = calls[int(finding["test"].rpartition("_")[2])]
        found[call] = source[line - 1].rpartition("# ")[2]
    assert found == CASES


@on_both_engines
@pytest.mark.filterwarnings("ignore:Anomaly Detection has been enabled")
def test_nodes_have_their_stack_and_parent_in_anomaly_mode(torch):
    class Marker:
        pass

    x = leaf(torch)
    with torch.autograd.detect_anomaly():
        y = x.exp()
        (grad,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert (x * 2).grad_fn.metadata == {}
    assert list(y.grad_fn.metadata) == ["traceback_"]
    assert y.grad_fn.metadata["traceback_"][-1].endswith("    y = x.exp()\n")
    assert grad.grad_fn.metadata["parent_"].name() == "ExpBackward0"
    y.grad_fn.metadata["marker"] = Marker()
    marker = weakref.ref(y.grad_fn.metadata["marker"])
    del y, grad
    assert marker() is None
