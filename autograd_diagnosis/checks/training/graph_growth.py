"""`graph-growth`: the graphs of finished steps stay alive, more with each step."""

import ast
import functools
from collections import Counter
from dataclasses import dataclass

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.variables import (
    KEEPING,
    Holder,
    statements_that_keep,
    tensors_of_program,
)
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import quoted
from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.source.syntax import as_operand
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.graph import nodes_behind, parents_of, record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.tables import WeakTable

MIN_KEPT_STEPS = 4  # A loop's variables normally keep the last two or three graphs alive.
MAX_SPREAD = 10  # An episode may be this many times as long as the longest before it.


@dataclass
class Keeper:
    """The line that keeps the graphs."""

    site: Site
    location: Location
    holder: str
    is_chain: bool  # Each step's graph is joined to the one before, as by `total += loss`.
    is_scalar: bool
    is_uncertain: bool = False
    is_tensor: bool = True  # What is kept is the tensor itself, and not a dict that holds it.
    is_state: bool = False  # It is no total or log of losses, so it may belong to an episode.


class GraphGrowth(EvidenceCheck):
    """Counts the steps that still have live nodes, and then looks for what holds them."""

    kinds = (Kind.GRAPH_GROWTH,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._periods: WeakTable[int] = WeakTable()  # One for each step that has live nodes.
        self._last_step = 0
        self._alive = 0
        self._most_alive = 0
        self._flat_steps = 0
        self._longest_gap = 1
        self._cause: Keeper | None = None
        self._next_search = 0
        self._longest_episode = 0  # The most graphs that were released together.

    def backward_started(self, backward: Backward) -> None:
        # With gradient accumulation a step has several passes. Count only the first.
        period = self.state.period
        if backward.accumulates and period.step != self._last_step:
            self._last_step = period.step
            self._periods.put(period, period.step)

    def after_step(self, step: OptimizerEvent) -> None:
        alive, self._alive = self._alive, len(self._periods)
        if self._alive > alive:
            self._longest_gap = max(self._longest_gap, self._flat_steps + 1)
            self._flat_steps = 0
            if self._alive > 1:
                self.weigh(None, {"growth": functools.partial(self._explain, step)})
        elif self._alive == alive:
            # A window of fixed length stops growing for good, but a log of every tenth step
            # only pauses. So wait for longer than any pause so far.
            self._flat_steps += 1
            if self._flat_steps > 2 * self._longest_gap + 2:
                self.weigh(None, {})
        elif self._alive < MIN_KEPT_STEPS and alive - self._alive > 1:
            self._longest_episode = max(self._longest_episode, alive)
            if self._cause is not None and self._cause.is_state:
                self.refute(None)

    def _explain(self, step: OptimizerEvent, count: int) -> Diagnosis | None:
        if self._cause is None and self._alive >= max(MIN_KEPT_STEPS, self._next_search):
            self._next_search = 2 * self._alive
            self._cause = self._find_cause()
        cause = self._cause
        if cause is None or (cause.is_state and self._alive <= MAX_SPREAD * self._longest_episode):
            return None
        self._most_alive = max(self._alive, self._most_alive)
        fix = _detached(cause)
        notes = [
            f"the graphs of {self._most_alive} steps were alive at once, by step {step.number}"
        ]
        if cause.is_uncertain:
            notes.append("the line that keeps the tensors was not seen, so it is uncertain")
        return self.diagnose(
            Kind.GRAPH_GROWTH,
            f"`{cause.holder}` keeps the graph of every step alive, so memory grows",
            cause.site,
            "this adds each step's graph to the earlier ones"
            if cause.is_chain
            else "this tensor is kept with its graph",
            location=cause.location,
            help=f"write {quoted(fix)}"
            if fix
            else "store `.item()` or `.detach()` of each tensor, not the tensor itself",
            fix=fix,
            notes=notes,
            uncertain=cause.is_uncertain,
        )

    def _find_cause(self) -> Keeper | None:
        """Return None if no variable holds the graphs: the garbage collector will free them."""
        kept: dict[Holder, dict[int, Tensor]] = {}
        for tensor, holder in tensors_of_program(self.user_frames(), self.engine.tensor_type):
            if (record := record_of(self.engine, tensor)) is not None:
                kept.setdefault(holder, {})[record.period.step] = tensor
        for holder, by_step in kept.items():
            if len(by_step) >= MIN_KEPT_STEPS - 1 and not holder.is_bounded:
                return self._cause_in_container(holder, by_step[max(by_step)])
        for holder, by_step in kept.items():
            tensor = by_step[max(by_step)]
            if (site := self._chaining_op(tensor)) is not None:
                location = self.spans.locate(site)
                is_scalar = tensor.numel() == 1
                is_state = not (is_scalar and self._has_been_trained_on(tensor))
                return Keeper(site, location, holder.name, True, is_scalar, is_state=is_state)
        return None

    def _has_been_trained_on(self, tensor: Tensor) -> bool:
        records = map(self.engine.record, nodes_behind([self.engine.grad_fn(tensor)]))
        return any(each and each.ran_in for each in records)

    def _chaining_op(self, tensor: Tensor) -> Site | None:
        """Return the op nearest to `tensor` that joins a step's graph to an earlier step's."""
        links: Counter[tuple[int, ...]] = Counter()
        sites: dict[tuple[int, ...], Site] = {}
        for node in nodes_behind([self.engine.grad_fn(tensor)]):
            record = self.engine.record(node)
            parents = filter(None, map(self.engine.record, parents_of(node)))
            if record and any(parent.period.step < record.period.step for parent in parents):
                links[record.site.key] += 1
                sites.setdefault(record.site.key, record.site)
        return next((site for key, site in sites.items() if links[key] >= 2), None)

    def _cause_in_container(self, holder: Holder, tensor: Tensor) -> Keeper | None:
        record = record_of(self.engine, tensor)
        assert record is not None
        site = record.forward_site
        found = statements_that_keep(self.spans, self.user_frames(), holder, site)
        location = found[0] if found else self.spans.locate(site)
        is_scalar, is_tensor = tensor.numel() == 1, holder.depth == 1
        is_state = not self._has_been_trained_on(tensor)
        return Keeper(
            site, location, holder.name, False, is_scalar, len(found) != 1, is_tensor, is_state
        )


def _detached(cause: Keeper) -> str:
    """Return the line rewritten to store a detached value, or "" if that is not simple."""
    location = cause.location
    match location.expression:
        case ast.AugAssign(value=value, op=ast.Add()) if cause.is_chain:
            pass
        case ast.Call(ast.Attribute(attr="append"), [value]) if cause.is_tensor:
            pass
        case _:
            return ""
    text = as_operand(value, location.text(value))
    wants_number = cause.is_scalar and not _is_used_as_a_tensor(location, cause.holder)
    return location.replacing(value, f"{text}.{'item' if wants_number else 'detach'}()")


def _is_used_as_a_tensor(location: Location, name: str) -> bool:
    """Say whether other code calls methods on the stored values, which `.item()` would break."""
    assert location.syntax is not None
    names = location.syntax.names(location.syntax.tree)
    return any(
        isinstance(part, ast.Call) and isinstance(part.func, ast.Attribute)
        for mention in names.with_word(name)
        for node in names.path_to(mention)
        if isinstance(node, ast.Call | ast.ListComp | ast.GeneratorExp)
        if last_name(getattr(node, "func", node)) not in KEEPING
        for part in ast.walk(node)
    )
