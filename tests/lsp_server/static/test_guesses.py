"""Names that tell of data, of frozen models, and of code that does not run in training."""

import pytest

from tests.lsp_server.static.test_check import marked_lines

FORWARD = """\
import torch
class Net(torch.nn.Module):
    def forward(self, {parameters}):
        out = {source}.exp()
        if {test}:
            out *= 2
        return x * out
"""
TRAIN = """\
import torch
def train(model, {callee}, x):
    fixed = torch.nn.Linear(4, 4)
    {before}
    soft = {call}.softmax(-1)
    soft[:, 0] = 0
    (model(x) * soft).sum().backward()
"""


@pytest.mark.parametrize(
    ("parameters", "source", "is_marked"),
    [
        *((f"x, {name}", name, False) for name in ("y", "y_true", "gt", "advantages", "t")),
        *((f"x, {name}", name, False) for name in ("adj", "graph", "discount")),
        *((f"x, {name}", name, True) for name in ("y_pred", "encoder_hidden_states")),
        ("A, x", "A", False),
        ("adj, z, x=None", "adj", False),
        ("y, z", "y", True),
        ("input_ids, x", "input_ids", False),
    ],
)
def test_only_an_argument_that_layers_made_needs_a_gradient(parameters, source, is_marked):
    text = FORWARD.format(parameters=parameters, source=source, test="self.doubles")
    assert bool(marked_lines(text)) == is_marked


@pytest.mark.parametrize(
    ("test", "runs_in_training"),
    [
        ("labels is None", False),
        ("labels is not None", True),
        ("self.phase == 'test'", False),
        ("self.phase != 'train'", False),
        ("self.phase == 'train'", True),
        ("self.kind == 'wide'", True),
        ("self.export or torch.onnx.is_in_onnx_export()", False),
        ("not self.deploy", True),
    ],
)
def test_code_that_does_not_run_in_training_is_not_marked(test, runs_in_training):
    text = FORWARD.format(parameters="x, labels=None", source="x", test=test)
    assert bool(marked_lines(text)) == runs_in_training


@pytest.mark.parametrize(
    ("callee", "before", "call", "is_marked"),
    [
        ("gate", "", "gate(x)", True),
        ("teacher", "", "teacher(x)", False),
        ("transform", "", "transform(x)", False),
        ("_", "", "fixed(torch.ones(4, 4))", True),
        ("_", "set_requires_grad([fixed], False)", "fixed(torch.ones(4, 4))", False),
        ("gate", "gate.freeze()", "gate(x)", False),
    ],
)
def test_a_frozen_model_gives_no_gradient(callee, before, call, is_marked):
    assert bool(marked_lines(TRAIN.format(callee=callee, before=before, call=call))) == is_marked
