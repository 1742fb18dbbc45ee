"""Complex tensors against PyTorch's. The ops that make them are in `op_table.COMPLEX`."""

import io
import re

import pytest

import autograd_core
from tests.autograd_core import op_table as table
from tests.autograd_core.engines import function, on_both_engines
from tests.autograd_core.oracle import (
    Run,
    assert_agree,
    check_tangents,
    compare_derivatives,
    compare_values,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# PyTorch computes these and cannot differentiate them, or the reverse of that.
DIFFERENTIABLE_ONLY_HERE = re.compile(
    r"nan_to_num|embedding\(|select_copy|s\w+_scatter|scatter_reduce|bilinear\(square|"
    r"logaddexp\(row"
)
REFUSED_ONLY_HERE = ("F.silu(a * 1, inplace=True)", "F.mse_loss(a, b, weight=unit)")


@pytest.mark.parametrize(
    "family",
    ["ELEMENTWISE", "REDUCING", "SHAPING", "PRODUCTS", "FUNCTIONAL", "FACTORIES", "COMPOSED"],
)
def test_each_op_agrees_on_complex_inputs_or_both_engines_refuse(family):
    for expression in getattr(table, family):
        # The last is too ill-conditioned to compare.
        if expression in REFUSED_ONLY_HERE or "900" in expression:
            continue
        try:
            if DIFFERENTIABLE_ONLY_HERE.search(expression):
                compare_values(expression, "complex64")
            elif runs := compare_values(expression, "complex128"):
                compare_derivatives(runs[::-1], order=2)
                check_tangents(expression, "complex128")
                compare_values(expression, "complex64")
        except Exception as error:
            error.add_note(expression)
            raise


@pytest.mark.parametrize("expression", REFUSED_ONLY_HERE)
def test_an_op_without_complex_formulas_says_so(expression):
    with pytest.raises(NotImplementedError, match="not supported for complex"):
        Run(autograd_core, expression, "complex128")


@pytest.mark.parametrize("complex_type", ["complex64", "complex128"])
@pytest.mark.parametrize("other", ["bool", "int64", "bfloat16", "float32", "float64", "complex64"])
def test_type_promotion(complex_type, other):
    lefts = [f"{name}.to(torch.{complex_type})" for name in ("index", "index[0]")]
    for right in (f"labels.to(torch.{other})", f"labels[0].to(torch.{other})"):
        for left in [*lefts, "2j"]:
            assert compare_values(f"{left} * {right}") is not None


def _complex_leaf(torch, *shape):
    return torch.randn(*shape, dtype=torch.complex128, requires_grad=True)


WRITES = [
    "z.real.mul_(z.imag.clone())",
    "z.imag[1:].exp_()",
    "z.real = x[..., 0].sin()",
    "z[0].mul_(z[1].clone())",
    "z.conj_physical_()",
    "torch.view_as_real(z).mul_(x)",
    "torch.view_as_complex(x)[1].mul_(z[0])",
    "torch.view_as_complex(x).imag.t()[0].zero_()",
    "z.add_(1j).sigmoid_()",
    "x[0].tanh_()",
]


def _after_write(torch, statement):
    def run(z, x):
        z, x = z * 1, x * 1
        views = z.imag, z[1:].real, torch.view_as_complex(x)
        exec(statement, {"torch": torch, "z": z, "x": x})
        return tuple(each * 1 for each in (z, x, *views))

    inputs = (
        _complex_leaf(torch, 2, 3),
        torch.randn(2, 3, 2, dtype=torch.float64, requires_grad=True),
    )
    return run, inputs


@pytest.mark.parametrize("statement", WRITES)
def test_a_write_through_a_view_of_another_type_reaches_the_base_and_its_views(statement):
    def program(torch):
        run, inputs = _after_write(torch, statement)
        outputs = run(*inputs)
        return outputs, torch.autograd.grad(sum((each + 2).abs().sum() for each in outputs), inputs)

    assert_agree(program)
    assert autograd_core.autograd.gradcheck(
        *_after_write(autograd_core, statement), check_forward_ad=True
    )


@pytest.mark.parametrize(
    "expression",
    [
        "z.exp() @ z.mH",
        "torch.fft.irfft(z * z)",
        "z.angle() * z.sgn()",
        "torch.linalg.eigvals(z).abs()",
        "z.nan_to_num().select_scatter(z[0] ** 2, 0, 1)",
    ],
)
def test_gradcheck_and_gradgradcheck_in_both_modes(expression):
    autograd_core.manual_seed(0)
    run, z = (
        eval(f"lambda z: {expression}", {"torch": autograd_core}),
        _complex_leaf(autograd_core, 2, 2),
    )
    assert autograd_core.autograd.gradcheck(run, z, check_forward_ad=True)
    assert autograd_core.autograd.gradgradcheck(run, z, check_fwd_over_rev=True)


@on_both_engines
@pytest.mark.parametrize(
    ("backward", "is_right"), [(lambda grad: grad * -2j, True), (lambda grad: grad * 2j, False)]
)
def test_gradcheck_requires_the_conjugate(torch, backward, is_right):
    turn = function(torch, lambda ctx, z: z * 2j, lambda ctx, grad: backward(grad))
    z = _complex_leaf(torch, 2)
    assert torch.autograd.gradcheck(turn.apply, z, raise_exception=False) is is_right


@on_both_engines
def test_a_function_may_not_give_a_real_input_a_complex_gradient(torch):
    turn = function(torch, lambda ctx, x: x * 1j, lambda ctx, grad: grad * -1j)
    with pytest.raises(RuntimeError, match="complex"):
        turn.apply(torch.ones(2, requires_grad=True)).abs().sum().backward()


def test_tangents_are_pytorchs():
    def program(torch):
        z, direction = (_complex_leaf(torch, 3, 3).detach() for _ in range(2))

        def run(z):
            return z.conj() * z.sin(), z.abs(), torch.fft.fft2(z), torch.linalg.eig(z)[1].abs()

        return torch.func.jvp(run, (z,), (direction,))

    assert_agree(program)


@pytest.mark.parametrize(
    "optimizer",
    [
        "SGD(weights, 0.1, momentum=0.9)",
        "Adam(weights, 0.1, weight_decay=0.1, amsgrad=True)",
        "AdamW(weights, 0.1)",
        "RMSprop(weights, momentum=0.5, centered=True)",
        "Adagrad(weights, 0.1, initial_accumulator_value=0.5)",
        "Adadelta(weights)",
        "LBFGS(weights, 0.1, max_iter=2)",
    ],
)
def test_a_complex_layer_trains_as_in_pytorch(optimizer):
    def program(torch):
        model = torch.nn.Linear(3, 2, dtype=torch.complex128)
        x = torch.randn(20, 3, dtype=torch.complex128)
        stepper = eval(optimizer, {**vars(torch.optim), "weights": list(model.parameters())})

        def closure():
            stepper.zero_grad()
            loss = (model(x).tanh() - 1j).abs().square().mean()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            return loss.detach()

        return [stepper.step(closure) for _ in range(3)], model.state_dict()

    assert_agree(program)


@pytest.mark.filterwarnings("ignore:Complex modules")
def test_casting_a_module():
    def program(torch):
        model = torch.nn.Linear(2, 2).to(torch.complex64)
        return [str(model.double().weight.dtype), str(model.to(torch.cdouble).weight.dtype)]

    assert_agree(program)


def test_random_values_and_their_text():
    def program(torch):
        values = [
            torch.randn(2, 9, dtype=torch.cfloat),
            torch.rand(3, dtype=torch.cdouble, requires_grad=True),
            torch.empty(2, dtype=torch.cdouble).normal_(1, 2),
            torch.tensor([1 + 2j, -30 - 0.5j]),
            torch.tensor(1j),
        ]
        return values, [*map(repr, values)], torch.finfo(torch.cfloat).eps

    assert_agree(program)


@on_both_engines
def test_saving_and_comparing(torch):
    file, z = io.BytesIO(), torch.tensor([1 + 2j])
    torch.save({"z": z}, file)
    file.seek(0)
    torch.testing.assert_close(torch.load(file), {"z": z + 1e-7j})
    with pytest.raises(AssertionError, match="Greatest absolute difference: 4"):
        torch.testing.assert_close(z.conj(), z)
