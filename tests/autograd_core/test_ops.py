"""Each op against PyTorch, on the expressions of `op_table.py`."""

import inspect
import operator
import re

import pytest

import autograd_core
from tests.autograd_core import op_table as table
from tests.autograd_core.oracle import (
    ENGINES,
    Run,
    assert_agree,
    assert_same,
    check_tangents,
    compare,
    compare_values,
    pytorch,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

REGULAR = [
    *table.ELEMENTWISE,
    *table.REDUCING,
    *table.SHAPING,
    *table.PRODUCTS,
    *table.FUNCTIONAL,
    *table.FACTORIES,
]
# PyTorch's second derivative of these is missing or wrong.
FIRST_ORDER_ONLY = re.compile(
    "cdist|scale_grad_by_freq|enable_gqa|ctc_loss|pdist|embedding_bag|grid_sample|multi_margin|"
    "multilabel_margin|hardsigmoid"
)
# The first two write no values, and PyTorch cannot differentiate the rest in place.
NO_INPLACE_TEST = ("detach", "as_strided", "acosh", "asinh", "atanh")


def _method_calls(expressions):
    """The input, the method and the arguments of each expression that is one method call."""
    pattern = r"(a|unit|positive|cube|square)\.(\w+)\((.*)\)"
    return [
        found.groups()
        for expression in expressions
        if (found := re.fullmatch(pattern, expression)) and ")." not in expression
    ]


def _inplace_calls(expressions):
    return [
        f"{input}.clone().{name}_({args})"
        for input, name, args in _method_calls(expressions)
        if hasattr(pytorch.Tensor, f"{name}_") and name not in NO_INPLACE_TEST
    ]


def _has_out(name):
    """`where` is left out: its function and its method order the arguments differently."""
    return name != "where" and "out=None" in (getattr(pytorch, name, None).__doc__ or "")


@pytest.mark.parametrize("expression", REGULAR)
def test_values_nodes_and_two_derivatives(expression):
    compare(expression, order=1 if FIRST_ORDER_ONLY.search(expression) else 2)


@pytest.mark.parametrize(
    "family",
    [
        "ELEMENTWISE",
        "REDUCING",
        "SHAPING",
        "PRODUCTS",
        "FUNCTIONAL",
        "FACTORIES",
        "COMPOSED",
        "COMPLEX",
    ],
)
def test_forward_mode(family):
    for expression in getattr(table, family):
        try:
            check_tangents(expression)
        except Exception as error:
            error.add_note(expression)
            raise


def test_results_of_transposed_inputs_can_be_viewed_where_they_can_in_pytorch():
    scattered = []
    for expression in [*REGULAR, *table.COMPOSED]:
        if expression.startswith("a.view"):
            continue
        theirs, ours = (Run(torch, expression, transposed=True).outputs for torch in ENGINES)
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other, expression)
            if other.is_contiguous() and not mine.is_contiguous():
                scattered.append(expression)
    assert scattered == []


@pytest.mark.parametrize("expression", table.AWKWARD)
def test_awkward_points(expression):
    compare(expression, names=False, saved=False, order=1)


@pytest.mark.parametrize("expression", [*table.COMPOSED, *table.COMPLEX])
def test_composed_ops(expression):
    compare(
        expression, names=False, saved=False, order=1 if FIRST_ORDER_ONLY.search(expression) else 2
    )


@pytest.mark.parametrize("expression", ["torch.cdist(a, b)", "torch.cdist(a, b, p=3)"])
def test_second_derivatives_that_pytorch_lacks(expression):
    inputs = Run(autograd_core, expression).inputs
    function = eval(f"lambda {', '.join(inputs)}: {expression}", {"torch": autograd_core})
    assert autograd_core.autograd.gradgradcheck(function, tuple(inputs.values()))


@pytest.mark.parametrize("expression", table.RANDOM)
def test_random_ops(expression):
    def program(torch):
        run = Run(torch, expression)
        return [each.detach() for each in (*run.outputs, *run.gradients(run.outputs)[0])]

    assert_agree(program)


@pytest.mark.parametrize("call", _inplace_calls(table.COMPOSED))
def test_inplace_forms_of_composed_ops(call):
    compare(call, names=False, saved=False, order=1)


@pytest.mark.parametrize("expression", table.REFUSED)
def test_refusals_have_the_same_type(expression):
    assert compare_values(expression) is None


@pytest.mark.parametrize("expression", _inplace_calls(REGULAR))
def test_inplace_forms(expression):
    compare(expression, names=not re.search(r"squeeze_|transpose_|\bt_", expression))


@pytest.mark.parametrize(
    "call",
    [
        f"torch.{name}({input}, {args})"
        for input, name, args in _method_calls(REGULAR)
        if _has_out(name)
    ],
)
def test_out_forms(call):
    run = Run(autograd_core, call, "float32")
    targets = [autograd_core.zeros_like(each) for each in run.outputs]
    out = targets[0] if len(targets) == 1 else targets
    scope = {"torch": autograd_core, "inf": float("inf"), "out": out, **run.inputs}
    returned = eval(f"{call[:-1].rstrip(', ')}, out=out)", scope)
    assert returned is out or all(map(operator.is_, returned, targets))
    for target, expected in zip(targets, run.outputs, strict=True):
        assert_same(target, expected)
        assert target._version == 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("family", ["ELEMENTWISE", "REDUCING", "FUNCTIONAL"])
def test_narrower_floats(family, dtype):
    for expression in getattr(table, family):
        if not re.search("strided|scalar|empty|cdist|remainder|%", expression):
            compare_values(expression, dtype)


@pytest.mark.parametrize("call", [*table.UNARY, "sum()", "prod()", "cumsum(0)", "max(1)"])
def test_integer_inputs(call):
    compare_values(f"ints.int().{call}")


DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("left", DTYPES)
@pytest.mark.parametrize("sign", ["+", "*", "/", "<"])
def test_type_promotion(left, sign):
    others = [f"{name}.to(torch.{right})" for right in DTYPES for name in ("labels", "labels[0]")]
    for tensor in (f"index.to(torch.{left})", f"index[0].to(torch.{left})"):
        for other in [*others, "2", "2.5", "True"]:
            assert compare_values(f"{tensor} {sign} {other}") is not None


def test_every_op_is_in_the_table():
    text = " ".join([*REGULAR, *table.AWKWARD, *table.COMPOSED, *table.COMPLEX, *table.RANDOM])
    namespaces = (
        autograd_core,
        autograd_core.linalg,
        autograd_core.fft,
        autograd_core.nn.functional,
    )
    ops = {
        name
        for namespace in namespaces
        for name, member in vars(namespace).items()
        if inspect.isfunction(member)
        and name in getattr(namespace, "__all__", [name])
        and name not in autograd_core.spellings.__all__
        and re.search(r"ops|linalg|fft|functional", member.__module__)
    }
    # Operators stand for the first kind, and `test_random.py` has the second.
    elsewhere = "bitwise_|floor_divide|matmul|rand|bernoulli|normal|multinomial"
    assert [
        name
        for name in sorted(ops)
        if not re.search(rf"\.{name}_?\(", text) and not re.match(elsewhere, name)
    ] == []


def test_as_strided_scatter_has_the_gradient_of_finite_differences():
    inputs = Run(autograd_core, "a, vec").result
    assert autograd_core.autograd.gradcheck(
        lambda a, vec: a.as_strided_scatter(vec, (3,), (2,), 1), inputs, check_forward_ad=True
    )
