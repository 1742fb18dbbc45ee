"""A wrapper subclass is checked through its inner tensor, or the run says that it was not."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from pytest_autograd import AutogradError, watch


class Opaque(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda each: each.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, function(*args, **kwargs))


class Transparent(Opaque):
    def __tensor_flatten__(self):
        return ["inner"], None


def take_log(kind):
    weight = kind(torch.tensor([1.0, -1.0])).requires_grad_()
    logs = weight.log()
    (logs * logs).sum().backward()


def test_a_nan_in_the_inner_tensor_is_found():
    with pytest.raises(AutogradError) as raised, watch():
        take_log(Transparent)
    assert raised.value.finding.cause.source[0].strip() == "logs = weight.log()"


def test_the_run_names_a_subclass_that_hides_its_values(capsys):
    with watch():
        take_log(Opaque)
    assert "the values of Opaque tensors cannot be read" in capsys.readouterr().err
