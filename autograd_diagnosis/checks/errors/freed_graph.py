"""`freed-graph`: backward reaches a node that an earlier backward freed."""

import ast
import inspect
from typing import NamedTuple

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.nodes import in_backward, when_called
from autograd_diagnosis.explain.variables import statements_that_keep, tensors_of_program
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.leaves import make_leaf_last
from autograd_diagnosis.source.names import variables_in
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, locate
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Assignment, Backward, tensors_in
from autograd_diagnosis.trace.graph import nodes_behind, parents_of, record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import NodeRecord

_RETAINING = "`retain_graph=True` would only grow the graph"


class StoredAttribute(NamedTuple):
    """A tensor with a graph was set as a module's attribute."""

    site: Site
    attribute: str
    is_repeated: bool  # The line ran more than once in one forward pass.
    is_tuple: bool
    owner: type  # The module's class.
    location: Location | None = None  # The statement, where only the source shows it.


class CarriedTensor(NamedTuple):
    """The node of a tensor that was computed in an earlier step."""

    node: Node
    record: NodeRecord
    is_state: bool  # Each step computes its new value from the old, as an RNN does.
    site: Site  # The call that made it.
    stored: StoredAttribute | None


class FreedGraph(Check):
    """Finds the cause: a tensor kept from an earlier step, or two passes over one graph."""

    kinds = (Kind.FREED_GRAPH,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stored_in: dict[tuple[int, str], int] = {}

    def attribute_set(self, assignment: Assignment) -> None:
        tensors = tensors_in([assignment.value], self.engine.tensor_type, depth=2)
        records = [record for each in tensors if (record := record_of(self.engine, each))]
        known: StoredAttribute | None = (
            records[0].check_data.get(StoredAttribute) if records else None
        )
        # PyTorch reports a buffer's assignment twice.
        if records and not (known and known.attribute == assignment.attribute):
            key, period = (id(assignment.module), assignment.attribute), self.state.period.began_at
            is_tuple = not isinstance(assignment.value, self.engine.tensor_type)
            is_repeated, owner = self._stored_in.get(key) == period, type(assignment.module)
            stored = StoredAttribute(assignment.site, key[1], is_repeated, is_tuple, owner)
            self._stored_in = {k: v for k, v in self._stored_in.items() if v == period}
            self._stored_in[key] = period
            for record in records:
                record.check_data[StoredAttribute] = stored

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        run = backward.run
        if error.problem is not Problem.FREED or run is None or run.record is None:
            return
        record, earlier = run.record, run.record.freed_by
        if earlier is None:
            return
        notes = [f"{run.node.name()} was reached again {when_called(self.spans, backward.site)}"]
        carried = self._carried(backward, run.node, record, earlier)
        if carried is None:
            diagnosis = self._explain_two_passes(backward, record.forward_site, earlier, notes)
        else:
            diagnosis = self._explain_carried(backward, carried, earlier, notes)
        diagnosis = in_backward(self, diagnosis, backward, run, record.forward_site)
        self.collector.explain(error.exception, diagnosis)

    def _carried(
        self, backward: Backward, failed: Node, freed: NodeRecord, earlier: Site
    ) -> CarriedTensor | None:
        """Find the old node that the new forward pass has built on, if this is a new step."""
        new, old, leaves = self._split_graph(backward, freed.ran_in)
        boundary = next((node for node in old if failed in nodes_behind([node])), None)
        record = None if boundary is None else self.engine.record(boundary)
        if record is None or not new:
            return None
        stored = record.check_data.get(StoredAttribute) or self._kept_by_a_module(record)
        is_same_line = self.spans.is_same_line(earlier, backward.site)
        is_cache = stored is not None and self._has_run_again(stored, new, backward)
        if not (is_cache or (is_same_line and earlier.op != "grad")):
            return None
        is_state = any(self._is_same_call(each, record) for each in new) or (
            stored is not None and any(_is_stored_alike(each, stored) for each in new)
        )
        has_stepped = record.period.step < self.state.period.step
        # Passes that each index one shared result, or have their own weights, are one step.
        only_picks = all(op_named(each.site.op).views or each.site.op == "sum" for each in new)
        has_own_leaves = any(
            self.state.leaf(leaf).last_backward_with_gradient < freed.ran_in for leaf in leaves
        )
        if is_state or has_stepped or stored or not (only_picks or has_own_leaves):
            site = self._own_call(record, new, is_state)
            return CarriedTensor(boundary, record, is_state, site, stored)
        return None

    def _kept_by_a_module(self, record: NodeRecord) -> StoredAttribute | None:
        """Find a module's container or buffer that has got the tensor with no event to show it."""
        frames, site = self.user_frames(), record.forward_site
        for tensor, holder in tensors_of_program(frames, self.engine.tensor_type):
            owner, own = holder.owner, record_of(self.engine, tensor)
            if own and own.site.key == record.site.key and owner and hasattr(owner, "forward"):
                found = (
                    statements_that_keep(self.spans, frames, holder, site) if holder.depth else []
                )
                location = found[0] if len(found) == 1 else None
                return StoredAttribute(site, holder.name, True, False, owner, location)
        return None

    def _has_run_again(
        self, stored: StoredAttribute, new: list[NodeRecord], backward: Backward
    ) -> bool:
        """Say whether the module's `forward`, or the function that stored, was called anew."""
        codes = {code for code, _ in self.spans.user_frames(stored.site)}
        codes -= {code for code, _ in backward.site.frames()}
        forward = getattr(inspect.unwrap(getattr(stored.owner, "forward", len)), "__code__", None)
        return any(code in codes or code is forward for x in new for code, _ in x.site.frames())

    def _is_same_call(self, first: NodeRecord, second: NodeRecord) -> bool:
        """One call of the user's may make its results with different ops, as an LSTM does."""
        frames = self.spans.user_frames
        return first.site.key == second.site.key or (
            bool(frames(first.site)) and frames(first.site) == frames(second.site)
        )

    def _own_call(self, record: NodeRecord, new: list[NodeRecord], is_state: bool) -> Site:
        """Skip helpers that every step calls, and return the outer call that ran only once."""
        site = record.forward_site
        shared = {(id(code), offset) for each in new for code, offset in each.site.frames()}
        for depth, (code, offset) in enumerate(() if is_state else site.frames()):
            if self.spans.is_user_code(code.co_filename) and (id(code), offset) not in shared:
                is_innermost = (code, offset) == self.spans.user_frames(site)[0]
                return site if is_innermost else site.outer(depth)
        return site

    def _split_graph(
        self, backward: Backward, since: int
    ) -> tuple[list[NodeRecord], list[Node], list[object]]:
        """Return the nodes made after `since`, the older nodes that they use, and their leaves."""
        new, old, leaves = [], [], []
        waiting = [node for node in map(self.engine.grad_fn, backward.roots) if node is not None]
        seen = set(waiting)
        while waiting:
            node = waiting.pop()
            record = self.engine.record(node)
            if record is not None and record.period.began_at < since:
                old.append(node)
                continue
            if record is not None:
                new.append(record)
            elif (leaf := self.engine.leaf(node)) is not None:
                leaves.append(leaf)
            unseen = [parent for parent in parents_of(node) if parent not in seen]
            seen.update(unseen)
            waiting += unseen
        return new, old, leaves

    def _explain_carried(
        self, backward: Backward, carried: CarriedTensor, earlier: Site, notes: list[str]
    ) -> Diagnosis:
        spans, made = self.spans, carried.record.forward_site
        stored = carried.stored
        site = carried.site if stored is None else stored.site
        location = spans.locate(site)
        if stored is not None and location.statement is not None:
            location = stored.location or location.whole_statement()
        what = f"`{stored.attribute}`" if stored else f"the result of {op_named(made.op).spoken}"
        is_same_line = spans.is_same_line(earlier, backward.site)
        who = "an earlier run of this line" if is_same_line else "this"
        others = [spans.span(earlier, Role.STEP, f"{who} freed its graph")]
        if spans.locate(made).statement is not location.statement:
            others.insert(0, spans.span(made, Role.FORWARD, "made here"))
        elif stored is None:
            others.insert(0, spans.span(made, Role.FORWARD, ""))
        help, fix = self._help(backward, carried, site, stored)
        return self.diagnose(
            Kind.FREED_GRAPH,
            f"{what} is carried into the next step, but backward has freed its graph",
            site,
            "this is kept for the next step",
            location=location,
            help=help,
            fix=fix,
            notes=notes,
            others=others,
        )

    def _help(
        self, backward: Backward, carried: CarriedTensor, site: Site, stored: StoredAttribute | None
    ) -> tuple[str, str]:
        """Return the help, and the new text of a storing statement where that is the fix."""
        location = self.spans.locate(site)
        statement = location.statement
        if not carried.is_state and (leaf_last := make_leaf_last(location)) is not None:
            value, text = leaf_last
            assert value.expression is not None
            fixed = location.whole_statement().replacing(value.expression, text)
            return f"make the leaf last: write `{fixed}`", fixed if stored else ""
        if not carried.is_state:
            behind = map(self.engine.leaf, nodes_behind([carried.node]))
            leaves = [leaf for leaf in behind if leaf is not None]
            if self.collector.has_optimizer:
                leaves = [leaf for leaf in leaves if self.state.leaf(leaf).is_in_optimizer]
            if not leaves:
                return (
                    "it depends on no weight that an optimizer trains, so `.detach()` it here",
                    "",
                )
            names = self.names_of(leaves)
            return f"compute it anew in each step; `.detach()` would keep {names} from learning", ""
        is_plain = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Name)
        if stored and statement and is_plain and not (stored.is_repeated or stored.is_tuple):
            fixed = f"{location.text(statement)}.detach()"
            return f"store it without its graph: write `{fixed}`", fixed
        name, is_tuple = ("", stored.is_tuple) if stored else self._variable_of(carried.record)
        if name:
            cut = f"tuple(each.detach() for each in {name})" if is_tuple else f"{name}.detach()"
            how = f"write `{name} = {cut}`"
        else:
            how = f"replace {'each of its tensors' if is_tuple else 'it'} by its `.detach()`"
        after = f"after the backward at {self.spans.place(backward.site)}"
        return f"{after}, {how}: once a step, not inside the recurrence; {_RETAINING}", ""

    def _variable_of(self, record: NodeRecord) -> tuple[str, bool]:
        """Return the loop's variable for a carried state, and whether it is a tuple of tensors."""
        for frame in self.user_frames()[:1]:
            calls = [
                each for each in self.spans.user_frames(record.site) if each[0] is frame.f_code
            ]
            statement = locate(*calls[0]).statement if calls else None
            read = variables_in(getattr(statement, "value", statement))
            # The call may return other results too, but only its state is passed to it again.
            for name in sorted(read.intersection(frame.f_locals)):
                value = frame.f_locals[name]
                parts = value if type(value) is tuple else [value]
                tensors = tensors_in(parts, self.engine.tensor_type, depth=0)
                records = filter(None, (record_of(self.engine, each) for each in tensors))
                if any(self._is_same_call(each, record) for each in records):
                    return name, type(value) is tuple
        return "", False

    def _explain_two_passes(
        self, backward: Backward, forward: Site, earlier: Site, notes: list[str]
    ) -> Diagnosis:
        spans = self.spans
        is_same_line = spans.is_same_line(earlier, backward.site)
        if earlier.op == "grad" and is_same_line:
            help = "to differentiate one forward pass several times, pass `retain_graph=True`"
        elif earlier.op == "grad":
            help = (
                "pass `retain_graph=True` to this call, or `create_graph=True` to train on its "
                "result"
            )
        else:
            help = (
                "add the losses and call backward once; `.detach()` the shared tensor where the "
                "first loss should not train it; or else pass `retain_graph=True` to the first call"
            )
        op = op_named(forward.op).spoken
        return self.diagnose(
            Kind.FREED_GRAPH,
            f"{earlier.op}() freed what {op} had saved, and a later pass needed it",
            earlier,
            "an earlier run of this line freed the graph"
            if is_same_line
            else "the graph was freed here",
            help=help,
            notes=notes,
            others=[spans.span(forward, Role.FORWARD, "both passes go through this op")],
        )


def _is_stored_alike(record: NodeRecord, stored: StoredAttribute) -> bool:
    other: StoredAttribute | None = record.check_data.get(StoredAttribute)
    return other is not None and (other.owner, other.attribute) == (stored.owner, stored.attribute)
