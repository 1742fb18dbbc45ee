"""Guesses from names, such as that `labels` needs no gradient, where the code does not show it.

Most of the guesses say that no gradient flows, so a wrong one causes a miss, not a false alarm.
"""

import ast
import re
from collections.abc import Sequence

from autograd_diagnosis.source.names import last_name

_LABELS = r"label|target|(^|_)(gts?|true|truth)($|_)"
_DATA = re.compile(
    rf"{_LABELS}|mask|length|time|reward|returns|advantage"
    r"|(^|_)(ids?|idx|index|indices|pos\w*|counts?)$|(^|_)(adj|adjacency|laplacian)($|_)"
)
_DATA_UNLESS_FIRST = {"y", "t", "noise", "weight", "weights"}
_ACTIVATION = re.compile(r"^(x|h|inputs?|out|outputs?|y_hat)$|hidden|feat|logit|(^|_)pred")
_LOSS_FUNCTION = re.compile(r"training_step|(\w*_)?(loss|criterion)(_fn|_func|_function)?")
_NOT_FOR_TRAINING = re.compile(r"(^|_)(eval\w*|val|valid\w*|test|plot|print|report)_")
_FIXED_CALLABLE = re.compile(r"teacher|frozen|transforms?$|augment|preprocess|(^|_)(ema|target)")
_FREEZES = re.compile(r"freeze|requires_grad")
# Code under a flag named `inplace` is taken to be deliberate.
_OFF_IN_TRAINING = re.compile(
    r"in_?place|infer|export|deploy|^(is_)?(eval|test|val|valid|predict)(uate|ation|ing)?(_mode)?$",
    re.IGNORECASE,
)
_ON_IN_TRAINING = re.compile(r"(is_)?train(ing)?", re.IGNORECASE)


def name_of(node: ast.expr) -> str:
    """The last part of `self.export`, or of `is_exporting()`."""
    return last_name(node.func if type(node) is ast.Call else node)


def is_data(parameter: str, is_first: bool) -> bool:
    return bool(_DATA.search(parameter)) or (parameter in _DATA_UNLESS_FIRST and not is_first)


def activations(parameters: Sequence[str], has_input: bool) -> set[str]:
    """Return the parameters that earlier layers have computed, and so need a gradient.

    `has_input` tells that one of them surely is such, as for `forward`: the first, by default.
    """
    named = {name for name in parameters if _ACTIVATION.search(name.lower())}
    if has_input and not named & {"x", "X", "h", "H"}:
        named.update(parameters[:1])
    return {name for name in named if not is_data(name, name == parameters[0])}


def is_loss_function(name: str) -> bool:
    return bool(_LOSS_FUNCTION.fullmatch(name)) and not _NOT_FOR_TRAINING.search(name)


def has_no_weights_to_learn(callee: ast.expr) -> bool:
    return bool(_FIXED_CALLABLE.search(name_of(callee)))


def may_freeze(callee: ast.expr) -> bool:
    return bool(_FREEZES.search(name := name_of(callee))) and name != "requires_grad_"


def truth_in_training(test: ast.expr) -> bool | None:
    """For a test like `self.export`, `phase == "test"` or `labels is None`."""
    match test:
        case ast.Compare(ops=[ast.Eq() | ast.NotEq() as op], comparators=[ast.Constant(str(mode))]):
            truth = _mode_is_training(mode)
            return None if truth is None else truth == (type(op) is ast.Eq)
        case ast.Compare(ops=[ast.Is() | ast.IsNot() as op], comparators=[ast.Constant(None)]):
            name = name_of(test.left)
            return type(op) is ast.IsNot if name == "y" or re.search(_LABELS, name) else None
    return _mode_is_training(name_of(test))


def _mode_is_training(name: str) -> bool | None:
    if _OFF_IN_TRAINING.search(name):
        return False
    return True if _ON_IN_TRAINING.fullmatch(name) else None
