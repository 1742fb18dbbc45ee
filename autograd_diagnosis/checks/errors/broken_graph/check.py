"""Finds the op that cut the graph, after an autograd error or a `.grad` that is None."""

import ast
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from autograd_diagnosis.checks.errors.broken_graph.reads import failed_on_read
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.cut_help import describe_cut, switch_of
from autograd_diagnosis.explain.nodes import in_backward, when_called
from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.cuts import Cut, Cuts, Mark, leaves_behind, likeliest_first, rank
from autograd_diagnosis.source.flow import is_only_looked_at
from autograd_diagnosis.source.leaves import make_leaf_last
from autograd_diagnosis.source.search import loaded_files, statements_in
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Backward, Call, Failure, OptimizerEvent
from autograd_diagnosis.trace.graph import nodes_behind, record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable

MAX_OTHER_CUTS = 3
MAX_OPTIMIZERS = 16
NO_CUT_SEEN = (
    "a loss had no graph, and no cut was seen: nothing in it needs a gradient, "
    "or its weights were frozen before detection began"
)


class MissingGradient(NamedTuple):
    """A read of `.grad` that gave None."""

    site: Site
    name: str
    leaf: LeafRecord
    own_marks: frozenset[Mark]
    made: Site | None  # The op that made the tensor, where it is not a leaf.


class NewTensor(NamedTuple):
    """Where a tensor was created from no other tensor, as by `torch.zeros`."""

    site: Site
    is_constant: bool  # It is a single number, or was computed from such numbers alone.


class BrokenGraph(Check):
    """Explains errors about a missing graph, and tests that fail on a missing gradient."""

    kinds = (Kind.BROKEN_GRAPH,)
    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._fresh: WeakTable[NewTensor] = WeakTable()
        self._missing: dict[tuple[int, ...], MissingGradient] = {}
        self._last_stepped: deque[int] = deque(maxlen=MAX_OPTIMIZERS)

    def after_op(self, call: Call) -> None:
        if call.name == "grad":
            if call.result is None:
                self._note_missing_gradient(call.operands[0], call.site)
        elif len(call.results) == 1 and not call.written:
            result = call.results[0]
            if not call.operands or call.op.reads_no_tensor or call.op.enters:
                self._fresh.put(result, NewTensor(call.site, result.numel() == 1))
            elif self._fresh:
                sources = list(map(self._fresh.find, call.operands))
                if all(each and each.is_constant for each in sources) and sources[0]:
                    self._fresh.put(result, sources[0])

    def after_step(self, step: OptimizerEvent) -> None:
        self._last_stepped.append(step.identity)

    def op_failed(self, call: Call, error: EngineError) -> None:
        if error.problem is Problem.NEEDS_GRADIENT:
            note = f"{self.spans.place(call.site)} called {call.name}() on it"
            marks = self._cuts.marks_of(call.operands)
            diagnosis = self._blame(marks, "so a tensor needs no gradient", note)
            self.collector.explain(error.exception, diagnosis)

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        note = f"autograd refused {when_called(self.spans, backward.site)}"
        if error.problem is Problem.NO_GRAPH:
            diagnosis = self._explain_no_graph(backward, note)
        elif error.problem is Problem.UNTRACKED_INPUT:
            diagnosis = self._explain_untracked(backward, note)
        elif error.problem is Problem.UNUSED_INPUT:
            diagnosis = self._explain_unused(backward, note)
        else:
            return
        if diagnosis is not None:
            self.collector.explain(error.exception, in_backward(self, diagnosis, backward))

    def program_failed(self, failure: Failure) -> None:
        if failure.error.problem is Problem.NOT_A_LEAF:
            for tensor in failure.error.tensors:
                self.report(
                    self._explain_non_leaf(self._maker(tensor), "no optimizer takes it", [])
                )
            return
        for missing in reversed(list(self._missing.values())):
            if failed_on_read(self.spans, failure.statements, missing.site):
                self.report(self._explain_missing(missing))
                return

    def _note_missing_gradient(self, tensor: Tensor, site: Site) -> None:
        marks = frozenset() if tensor.requires_grad else self._cuts.marks_of([tensor])
        is_leaf = self.engine.grad_fn(tensor) is None
        made = None if is_leaf or tensor.retains_grad else self._maker(tensor)
        name = self.state.sites.modules.path(tensor)
        self._missing[site.key] = MissingGradient(site, name, self.state.leaf(tensor), marks, made)

    def _explain_missing(self, missing: MissingGradient) -> Diagnosis | None:
        note = f"`.grad` was None when {self.spans.place(missing.site)} read it"
        if missing.made is not None:
            return self._explain_non_leaf(missing.made, "it keeps no `.grad`", [note])
        marks = missing.own_marks or [
            mark
            for mark, serial in self._cuts.reached.items()
            if serial > missing.leaf.last_backward_with_gradient
            and missing.leaf in leaves_behind(mark.cut)
        ]
        who = f"`{missing.name}`" if missing.name else "a leaf"
        return self._blame(marks, f"so {who} got no gradient", note, missing.leaf)

    def _explain_non_leaf(
        self, made: Site | None, outcome: str, notes: list[str]
    ) -> Diagnosis | None:
        if made is None:
            return None
        message = f"{op_named(made.op).spoken} made a tensor that is not a leaf, so {outcome}"
        leaf_last = make_leaf_last(self.spans.locate(made))
        if leaf_last is None:
            help = (
                "to train it, use its `.detach().requires_grad_()`; "
                "only to read its gradient, call `.retain_grad()` on it"
            )
            return self._blame_maker(made, message, help, notes)
        location, fix = leaf_last
        return self.diagnose(
            Kind.BROKEN_GRAPH,
            message,
            made,
            "the tensor is made here",
            location=location,
            help=f"make the leaf last: write `{fix}`",
            fix=fix,
            notes=notes,
        )

    def _explain_no_graph(self, backward: Backward, note: str) -> Diagnosis | None:
        roots = [root for root in backward.roots if not root.requires_grad]
        marks = self._cuts.marks_of(roots)
        fresh = next((each for each in map(self._fresh.find, roots) if each), None)
        if fresh is not None and fresh.is_constant and not self._was_given_numbers(fresh, marks):
            return self._blame_maker(
                fresh.site,
                "the loss is a fresh constant, so it has no graph",
                "skip the backward pass and the step for this batch, or keep the graph, as "
                "`output.sum() * 0` does for a finite output",
                [note],
            )
        if (diagnosis := self._blame_switch(marks, note)) is not None:
            return diagnosis
        if marks and all(self._is_frozen_on_purpose(mark.cut) for mark in marks):
            return self._explain_frozen(backward, marks)
        diagnosis = self._blame(marks or self._cuts.exited_before, "so the loss has no graph", note)
        if diagnosis is None:
            self.collector.remarks[NO_CUT_SEEN] = None
        return diagnosis

    def _is_frozen_on_purpose(self, cut: Cut) -> bool:
        """So it is if other weights train, while these are in no optimizer or never took part."""
        return (
            cut.is_freeze
            and self.collector.has_optimizer
            and all(
                not leaf.is_in_optimizer
                or (leaf.optimizer in self._last_stepped and not leaf.last_backward_with_gradient)
                for leaf in cut.leaves
            )
        )

    def _explain_frozen(self, backward: Backward, marks: Iterable[Mark]) -> Diagnosis:
        freeze = likeliest_first(marks)[0].cut.site
        return self.diagnose(
            Kind.BROKEN_GRAPH,
            "only frozen weights took part in this loss, so it has no graph",
            backward.site,
            "nothing here can learn",
            help="if that can happen, run the backward pass and the step only "
            "`if loss.requires_grad`; otherwise compute the loss from the tensors that are to "
            "learn, and give those `requires_grad=True`",
            others=[self.spans.span(freeze, Role.STEP, "they are frozen here")],
        )

    def _blame_switch(self, marks: Iterable[Mark], note: str) -> Diagnosis | None:
        """Outside a `with`, `set_grad_enabled(False)` lasts until it is switched back."""
        cut = next((mark.cut for mark in likeliest_first(marks) if not mark.cut.grad_mode), None)
        if cut is None or self.engine.is_grad_enabled() or switch_of(self.spans, cut):
            return None
        files = loaded_files(self.spans.is_user_code)
        found = statements_in(self.user_frames(), files, "set_grad_enabled", _switches_off)
        if not found:
            return None
        return self.diagnose(
            Kind.BROKEN_GRAPH,
            "gradients were switched off and never on again, so the loss has no graph",
            cut.site,
            "this stays in effect after its function returns",
            location=found[0],
            help="switch them off for a block only: `with torch.no_grad():`",
            notes=[note],
            others=[self.spans.span(cut.site, Role.STEP, "this ran without a graph")],
            uncertain=len(found) > 1,
        )

    def _was_given_numbers(self, fresh: NewTensor, marks: Iterable[Mark]) -> bool:
        """Say whether a new tensor may have been built from numbers that came out of a graph."""
        if any(mark.is_sure for mark in marks):
            return True
        is_literal = self.spans.locate(fresh.site).has_literal_first_argument()
        return not is_literal and any(not self._is_logging(mark) for mark in marks)

    def _explain_untracked(self, backward: Backward, note: str) -> Diagnosis | None:
        tensor = next(x for x in backward.inputs if x is not None and not x.requires_grad)
        outcome = "so an input of grad() needs no gradient"
        return self._blame(self._cuts.marks_of([tensor]), outcome, note) or self._blame_maker(
            self._maker(tensor),
            "an input of grad() was made without `requires_grad=True`",
            "pass `requires_grad=True` here, before the forward pass",
            [note],
        )

    def _explain_unused(self, backward: Backward, note: str) -> Diagnosis | None:
        engine, cuts = self.engine, self._cuts
        behind = [cuts.upstream(root) for root in backward.roots]
        used = set(nodes_behind(map(engine.grad_fn, backward.roots)))
        for tensor in backward.inputs:
            if tensor is None:
                continue
            if (node := engine.grad_fn(tensor)) is None:
                leaves = frozenset([self.state.leaf(tensor)])
                is_used = any(leaves <= each.leaves for each in behind)
            else:
                upstream = cuts.known_upstream(engine.record(node))
                leaves, is_used = upstream.leaves if upstream else frozenset(), node in used
            if is_used:
                continue
            marks = [
                mark
                for each in behind
                for mark in each.marks
                if leaves and leaves <= leaves_behind(mark.cut)
            ]
            outcome = "so the output does not depend on an input of grad()"
            return self._blame(marks, outcome, note) or self._blame_maker(
                self._maker(tensor),
                "grad() was asked about a tensor that the output was not computed from",
                "make this tensor before the forward pass and compute the output from it, or "
                "differentiate by the original tensor; `allow_unused=True` would only give None",
                [note],
            )
        return None

    def _maker(self, tensor: Tensor) -> Site | None:
        if (record := record_of(self.engine, tensor)) is not None:
            return record.forward_site
        leaf, fresh = self.state.leaves.find(tensor), self._fresh.find(tensor)
        return (leaf and leaf.made) or (fresh and fresh.site) or None

    def _blame(
        self, marks: Iterable[Mark], outcome: str, note: str, leaf: LeafRecord | None = None
    ) -> Diagnosis | None:
        spans = self.spans
        ranked = likeliest_first((mark for mark in marks if not self._is_logging(mark)), leaf)
        if not ranked:
            return None
        first = ranked[0]
        other_cuts: dict[str, Span] = {}
        for mark in ranked[1:]:
            if rank(mark, leaf) == rank(first, leaf):
                place = spans.place(mark.cut.site)
                other_cuts.setdefault(place, spans.span(mark.cut.site, Role.STEP, "and here"))
        other_cuts.pop(spans.place(first.cut.site), None)
        notes = [note]
        if not first.is_sure:
            notes.append("values cannot be followed through Python or NumPy: this is the last cut")
        if other_cuts:
            notes.append("the graph is cut in several places, so the cause is uncertain")
        what, help = describe_cut(spans, first.cut)
        return self.diagnose(
            Kind.BROKEN_GRAPH,
            f"{what}, {outcome}",
            first.cut.site,
            "the graph is cut here",
            help=help,
            notes=notes,
            others=[*switch_of(spans, first.cut), *list(other_cuts.values())[:MAX_OTHER_CUTS]],
            uncertain=bool(other_cuts) or not first.is_sure,
        )

    def _is_logging(self, mark: Mark) -> bool:
        return not mark.is_sure and is_only_looked_at(self.spans.locate(mark.cut.site))

    def _blame_maker(
        self, site: Site | None, message: str, help: str, notes: list[str]
    ) -> Diagnosis | None:
        if site is None:
            return None
        label = "the tensor is made here"
        return self.diagnose(Kind.BROKEN_GRAPH, message, site, label, help=help, notes=notes)


def _switches_off(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(func=function, args=[flag])):
            return (
                ast.unparse(function).endswith("set_grad_enabled") and ast.unparse(flag) != "True"
            )
    return False
