"""From an op's gradient formulas to its nodes.

A formula's parameters say what it uses, and only that is saved:

- `grad`, always first: the output's gradient, or a list of them where several have one;
- an argument of the op, or one of its outputs (`result`, unless they are named);
- `NAME_shape` or `NAME_strides` of an argument, which keeps no tensor;
- `needs`, in a formula for all inputs at once: whether each one's gradient is wanted.

A few formulas name a tensor that they hardly use. PyTorch saves it, and the same programs should
fail on both engines.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter, methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from autograd_core.autograd.history import gradient_edge
from autograd_core.autograd.hooks import Grads
from autograd_core.autograd.node import (
    FREED_MESSAGE,
    NO_EDGE,
    Edge,
    Needs,
    Node,
    OutputInfo,
    output_info,
)
from autograd_core.autograd.saved import Absent, Saved, SavedTensor, SavedTuple
from autograd_core.autograd.transposition import push_forward
from autograd_core.dtypes import FLOAT32, FLOAT_KINDS
from autograd_core.ops.complex_support import conjugated, is_holomorphic
from autograd_core.tensor_base import TensorBase, is_inexact, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True

Formula: TypeAlias = Callable[..., Any]

_PYTORCH_NAMES = {"input": "self", "input_shape": "self_sym_sizes"}
_allocate = object.__new__


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    """Like `itemgetter`, but it returns a sequence for any number of positions."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Plan:
    """What an op saves, and which formulas it runs, for one set of inputs that need gradients."""

    def __init__(self, rule: Rule, needed: Sequence[bool], conjugates: bool) -> None:
        self.needed = needed
        self.width = len(needed)
        self.takes_one_grad = rule.differentiable_outputs == 1
        # A formula for all inputs at once has no slot.
        steps = [
            (None if rule.is_joint else slot, formula)
            for slot, formula in enumerate(rule.formulas)
            if rule.is_joint or needed[slot] or len(needed) == 1
        ]
        used = dict.fromkeys(name for _, formula in steps for name in parameter_names(formula)[1:])
        used.pop("needs", None)
        inputs = [name for name in used if name in rule.tensor_parameters]
        outputs = [name for name in used if name in rule.outputs]
        options = [name for name in used if name in rule.parameters and name not in inputs]
        layouts = [name for name in used if name not in (*inputs, *outputs, *options)]
        self.saved_names = inputs + outputs
        self.constant_names = options + layouts

        position = rule.parameters.index
        self.saved_inputs = [position(name) for name in inputs]
        self.saved_outputs = [rule.outputs.index(name) for name in outputs]
        self.pick_options = _picker([position(name) for name in options])
        owners = (name.rpartition("_") for name in layouts)
        self.layouts = [(position(owner), attribute) for owner, _, attribute in owners]

        order = ["grad", "needs", *self.constant_names, *self.saved_names].index
        self.steps = [
            (
                slot,
                conjugated(formula) if conjugates else formula,
                _picker([0, *map(order, parameter_names(formula)[1:])]),
            )
            for slot, formula in steps
        ]


class FormulaNode(Node):
    """A node that runs an op's gradient formulas."""

    __slots__ = ("_constants", "_plan")

    _constants: tuple[Any, ...]
    _plan: Plan

    def _apply(self, grads: Grads, needs: Needs) -> Grads:
        plan, saved = self._plan, self._saved
        if saved is None:
            raise RuntimeError(FREED_MESSAGE)
        grad: Any = grads[0]
        if not plan.takes_one_grad:
            grad = grads if any(each is not None for each in grads) else None
        values = [grad, needs or plan.needed, *self._constants]
        for item in saved:
            values.append(item.unpack(self, False) if isinstance(item, Saved) else item)
        results: Grads = [None] * plan.width
        if grad is not None:
            for slot, formula, pick in plan.steps:
                if slot is None:
                    return list(formula(*pick(values)))
                if needs is None or needs[slot]:
                    results[slot] = formula(*pick(values))
        return results

    def _item(self, name: str) -> Any:
        """None for what was not saved."""
        plan = self._plan
        if name in plan.constant_names:
            return self._constants[plan.constant_names.index(name)]
        if name not in plan.saved_names:
            return None
        if self._saved is None:
            raise RuntimeError(FREED_MESSAGE)
        return self._saved[plan.saved_names.index(name)]

    def _raw_saved(self, name: str) -> Any:
        if self._saved is None and name in self._plan.saved_names:
            return Absent(is_freed=True)
        item = self._item(name)
        return Absent() if item is None and name not in self._plan.constant_names else item

    def _unpacked(self, name: str) -> Any:
        item = self._item(name)
        if isinstance(item, int | float) and name in self._plan.saved_names:
            return wrap(np.array(item))
        return item.unpack(self) if isinstance(item, Saved) else item


def _node_class(name: str, formulas: Sequence[Formula]) -> type[FormulaNode]:
    """A class of PyTorch's name, with its `_saved_*` attributes."""
    members: dict[str, Any] = {"__slots__": (), "name": lambda self: name}
    for used in {each for formula in formulas for each in parameter_names(formula)[1:]}:
        suffix = _PYTORCH_NAMES.get(used, used)
        members[f"_saved_{suffix}"] = property(methodcaller("_unpacked", used))
        members[f"_raw_saved_{suffix}"] = property(methodcaller("_raw_saved", used))
    return type(name.rpartition(":")[2], (FormulaNode,), members)


def _are_all_inference(args: Sequence[object]) -> bool:
    return all(arg.is_inference() for arg in args if isinstance(arg, TensorBase))


class Rule:
    """How one op joins the graph."""

    def __init__(
        self,
        node_name: str,
        kernel: Callable[..., Any],
        formulas: Mapping[str, Formula],
        outputs: Sequence[str] = ("result",),
        differentiable_outputs: int = 1,
    ) -> None:
        """`formulas` are keyed by input. One function under every key serves them all at once."""
        # `out` never reaches a kernel.
        self.parameters = tuple(name for name in parameter_names(kernel) if name != "out")
        positional = parameter_names(kernel)[: kernel.__code__.co_argcount]
        defaults = dict(
            zip(reversed(positional), reversed(kernel.__defaults__ or ()), strict=False)
        )
        defaults.update(kernel.__kwdefaults__ or {})
        self._defaults = tuple(defaults.get(name) for name in self.parameters)
        self.tensor_parameters = {
            name
            for name in self.parameters
            if any(word in kernel.__annotations__[name] for word in ("Tensor", "Operand"))
        }
        self.outputs = outputs
        self.differentiable_outputs = differentiable_outputs
        self.formulas = list(formulas.values())
        self.is_joint = any("needs" in parameter_names(formula) for formula in self.formulas)
        if self.is_joint:
            self.formulas = self.formulas[:1]
        self._inputs = [(self.parameters.index(name), 1 << n) for n, name in enumerate(formulas)]
        self._last_outputs: tuple[OutputInfo] = (((), FLOAT32),)
        # A plan's number has a bit for each input that needs a gradient, and one for conjugation.
        self._plans: list[Plan | None] = [None] * 2 ** (len(formulas) + 1)
        self._complex_bit = is_holomorphic(kernel) << len(formulas)
        self._node_class = _node_class(node_name, self.formulas)

    def record(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], results: Sequence[Tensor]
    ) -> None:
        """Give `results` a node, if an input requires a gradient."""
        if len(args) < len(self._defaults):
            args += self._defaults[len(args) :]
            if kwargs:
                args = tuple(map(kwargs.get, self.parameters, args))
        edges: tuple[Edge, ...] = ()
        mask, is_differentiable = 0, False
        for position, bit in self._inputs:
            value, edge = args[position], NO_EDGE
            # This is `needs_grad` and the usual case of `gradient_edge`, without the calls.
            if isinstance(value, TensorBase):
                base, node = value._base, value._grad_fn
                if base is None and node is not None:
                    edge = node, value._output_nr
                elif value._requires_grad or (base is not None and base._requires_grad):
                    if value._counter.is_inference and _are_all_inference(args):
                        return
                    # A view that was made under `no_grad` has no edge, yet it counts.
                    edge, is_differentiable = gradient_edge(args[position]), True
                if edge is not NO_EDGE:
                    mask |= bit
            edges += (edge,)
        if not (mask or is_differentiable):
            return
        result = results[0]
        array = result._array
        if array.dtype.kind not in FLOAT_KINDS:
            if array.dtype.kind != "c":
                return
            mask |= self._complex_bit

        # Nodes in a row mostly have outputs alike. Sharing the tuples spares the collector work.
        outputs = self._last_outputs
        if outputs[0] != (array.shape, array.dtype):
            outputs = self._last_outputs = (output_info(result),)
        node = _allocate(self._node_class)
        Node.__init__(node, edges, outputs)
        result._grad_fn, result._requires_grad = node, True
        if self.differentiable_outputs > 1:
            node._outputs = tuple(map(output_info, results[: self.differentiable_outputs]))
            for output_nr, each in enumerate(results[: self.differentiable_outputs]):
                each._grad_fn, each._output_nr, each._requires_grad = node, output_nr, True

        plan = node._plan = self._plans[mask] or self._make_plan(mask)
        constants = plan.pick_options(args)
        for position, attribute in plan.layouts:
            constants += (getattr(args[position]._array, attribute),)
        node._constants = constants
        if plan.saved_names:
            saved: list[Any] = []
            for position in plan.saved_inputs:
                value = args[position]
                if isinstance(value, TensorBase):
                    value = SavedTensor(args[position])
                elif type(value) is tuple:
                    value = SavedTuple(value)
                saved.append(value)
            for position in plan.saved_outputs:
                saved.append(SavedTensor(results[position], position < self.differentiable_outputs))
            node._saved = saved

    def push_forward(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], results: Sequence[Tensor]
    ) -> None:
        """Give `results` their tangents, if an input has one."""
        args = tuple(map(kwargs.get, self.parameters, args + self._defaults[len(args) :]))

        def pull_back(grads: Grads, needs: Sequence[bool]) -> Grads:
            # This node joins no graph, so it can hold the tensors themselves.
            mask = sum(bit for (_, bit), need in zip(self._inputs, needs, strict=True) if need)
            if results[0].is_complex():
                mask |= self._complex_bit
            node = self._node_class((), ())
            plan = node._plan = self._plans[mask] or self._make_plan(mask)
            layouts = [getattr(args[position]._array, name) for position, name in plan.layouts]
            node._constants = (*plan.pick_options(args), *layouts)
            node._saved = [args[position] for position in plan.saved_inputs]
            node._saved += [results[position] for position in plan.saved_outputs]
            return node._apply(grads, None)

        if is_inexact(results[0]):
            inputs = [args[position] for position, _ in self._inputs]
            push_forward(inputs, results[: self.differentiable_outputs], pull_back)

    def _make_plan(self, mask: int) -> Plan:
        needed = [bool(mask & bit) for _, bit in self._inputs]
        plan = self._plans[mask] = Plan(self, needed, bool(mask & self._complex_bit))
        return plan
