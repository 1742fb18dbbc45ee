"""A model and its optimizer may be built before `watch()` begins, as in a notebook."""

import copy
import importlib

import pytest

from pytest_autograd import watch


@pytest.fixture(params=["autograd_core", "torch"])
def torch(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return importlib.import_module(request.param)


def findings_of_training(torch, model, *others):
    weights = [each for module in (model, *others) for each in module.parameters()]
    optimizer = torch.optim.SGD(weights, lr=0.01)
    with watch() as block:
        for _ in range(5):
            optimizer.zero_grad()
            model(torch.randn(4, 3)).square().mean().backward()
            optimizer.step()
    return block.findings


def test_layers_in_a_plain_list_are_found(torch):
    nn = torch.nn

    class Branches(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 1)
            self.branches = [nn.Linear(3, 3) for _ in range(2)]

        def forward(self, x):
            return self.head(self.branches[1](self.branches[0](x)))

    (finding,) = findings_of_training(torch, Branches())
    assert finding.kind == "untrained-parameter"
    assert finding.cause.source[0].strip().startswith("self.branches = [")
    assert finding.message.startswith("4 weights get gradients")

    model = Branches()
    assert not findings_of_training(torch, model, *model.branches)


def test_copies_in_a_plain_list_are_left_alone(torch):
    class Student(torch.nn.Module):
        def __init__(self, teacher):
            super().__init__()
            self.head = torch.nn.Linear(3, 3)
            self.teachers = [copy.deepcopy(teacher) for _ in range(2)]

        def forward(self, x):
            return self.head(x) - sum(teacher(x) for teacher in self.teachers)

    assert not findings_of_training(torch, Student(torch.nn.Linear(3, 3)))
