"""Records where the program uses non-finite values: in an `if`, or in a statement that fails."""

import cmath
from collections.abc import Sequence
from typing import NamedTuple

from autograd_diagnosis.checks.errors.non_finite.forward import ForwardTaints
from autograd_diagnosis.checks.errors.non_finite.sinks import Sinks
from autograd_diagnosis.checks.errors.non_finite.taint import Taint, Taints
from autograd_diagnosis.source.flow import decides_a_branch
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import locate
from autograd_diagnosis.source.statements import FailingStatements
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor, is_inexact
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.ops import op_named

_COMPARISONS = {"allclose", "isclose", "equal"}


class NonFiniteUse(NamedTuple):
    """The latest call from one stack that was given non-finite values."""

    site: Site
    taints: Taints
    is_masked: bool = False  # Its result is finite again.


class NonFiniteUses:
    """The calls that were given non-finite values."""

    def __init__(self, check: Check, forward: ForwardTaints, sinks: Sinks) -> None:
        self._state = check.state
        self._spans = check.spans
        self._forward = forward
        self._sinks = sinks
        self._uses: dict[tuple[int, ...], NonFiniteUse] = {}
        self._guards: dict[tuple[int, ...], bool] = {}

    def note(self, call: Call) -> list[Tensor]:
        """Note the non-finite operands of a call, and return them."""
        op, witnesses = call.op, self._forward.witnesses
        operands = []
        taints: list[Taint] = []
        for operand in () if op.reads_no_tensor or op.exposes_memory else call.operands:
            found = self._forward.taints_of(operand)
            if found and operand.numel() > 1 and not op.tests_values:
                found = tuple(taint for taint in found if not taint.is_deliberate)
            if found and self._may_read(call, operand) and not witnesses.seems_finite(operand):
                operands.append(operand)
                taints += found
        if operands:
            self._uses[call.site.key] = NonFiniteUse(call.site, tuple(taints))
            if op.exits and isinstance(call.result, float):
                self._forward.numbers.append((call.result, tuple(taints)))
            if (op.exits or op.tests_values) and self._is_guard(call.site):
                is_loss = any(each.numel() == 1 and each.requires_grad for each in operands)
                self._sinks.guarded(tuple(taints), call.site, is_loss)
        elif self._uses and op.tests_values:
            self._uses.pop(call.site.key, None)
        return operands

    def note_finite_result(self, call: Call, operands: Sequence[Tensor]) -> None:
        """A call was given the non-finite `operands`, and made no new non-finite values."""
        results = call.results
        if results and all(map(is_inexact, results)) and all(self._forward.are_finite(results)):
            if use := self._uses.get(call.site.key):
                self._uses[call.site.key] = use._replace(is_masked=True)
            if call.op.can_replace_nan:
                self._sinks.gradients_repaired(operands)

    def program_failed(self, failing: FailingStatements) -> None:
        shows_a_bad_number = any(map(_holds_a_bad_number, failing.mentioned_values()))
        uses = [
            use
            for use in list(self._uses.values())
            if self._has_decided(failing, use.site, shows_a_bad_number)
        ]
        masked = {
            taint.origin
            for use in uses
            if use.is_masked and self._spans.is_direct(use.site)
            for taint in use.taints
        }
        for use in reversed(uses):
            taints = tuple(taint for taint in use.taints if taint.origin not in masked)
            if taints and not use.is_masked:
                self._sinks.failed_on(taints, use.site)
                return

    def _has_decided(self, failing: FailingStatements, site: Site, has_bad_number: bool) -> bool:
        op = op_named(site.op)
        if failing.made(site, also_through_helpers=op.tests_values or op.name in _COMPARISONS):
            return True
        return (op.exits and has_bad_number) or (op.tests_values and failing.read(site))

    def _may_read(self, call: Call, operand: Tensor) -> bool:
        """Shared or mapped memory may be gone, so read it only when the program does."""
        storage = self._state.known_storage(operand) if call.op.views or call.op.aliases else None
        return storage is None or not storage.is_borrowed

    def _is_guard(self, site: Site) -> bool:
        if site.key not in self._guards:
            stack = (locate(*frame) for frame in self._spans.user_frames(site))
            self._guards[site.key] = decides_a_branch(*stack)
        return self._guards[site.key]


def _holds_a_bad_number(value: object, depth: int = 2) -> bool:
    if type(value) is dict:
        value = list(value.values())
    if isinstance(value, list | tuple) and depth:
        return any(_holds_a_bad_number(each, depth - 1) for each in value)
    return isinstance(value, float) and not cmath.isfinite(value)
