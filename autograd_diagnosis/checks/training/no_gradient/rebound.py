"""Finds a bare weight whose variable is bound to a new tensor after its optimizer was built."""

import ast
import functools
from typing import NamedTuple

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.accidents import Accidents
from autograd_diagnosis.explain.variables import tensors_of_program
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.cuts import Cuts
from autograd_diagnosis.source.names import assignments, last_name
from autograd_diagnosis.source.search import statements_in
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.tables import WeakTable

MAX_SEARCHES = 4  # Of the program's variables: as optimizers are built, and again at steps.


class Rebinding(NamedTuple):
    """How a weight has lost its variable."""

    name: str
    made: Site  # The op that made the new tensor.
    assignment: Location | None  # It is given where another statement binds the name to that.


class ReboundTensor(EvidenceCheck):
    """Finds a weight outside any module whose variable has been given to another tensor."""

    kinds = (Kind.NO_GRADIENT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._accidents = context.check(Accidents)
        self._names: WeakTable[set[str]] = WeakTable()  # A weight's, when its optimizer was built.
        self._found: WeakTable[Rebinding] = WeakTable()
        self._builds = self._searches = 0

    @classmethod
    def suspects(cls, record: StepRecord) -> bool:
        return any(type(each).__name__ == "Tensor" for each in _left_out(record))

    def parameters_held(self, event: OptimizerEvent) -> None:
        bare = {id(x) for x, _ in event.parameters if not self.state.sites.modules.holders(x)}
        if bare and self._builds < MAX_SEARCHES:
            self._builds += 1
            for tensor, names in self._variables():
                if id(tensor) in bare:
                    self._names.put(tensor, names)

    def before_step(self, step: OptimizerEvent) -> None:
        left_out = (
            [x for x in _left_out(step.record) if id(x) in self._names] if self._names else []
        )
        if self._searches < MAX_SEARCHES and any(id(x) not in self._found for x in left_out):
            self._searches += 1
            self._search(left_out)
        causes = {
            self.spans.place(found.made): functools.partial(self._explain, step, found)
            for found in filter(None, map(self._found.find, left_out))
        }
        self.weigh(step.identity, causes)

    def _variables(self) -> list[tuple[Tensor, set[str]]]:
        found: dict[int, tuple[Tensor, set[str]]] = {}
        for tensor, holder in tensors_of_program(self.user_frames(), self.engine.tensor_type):
            name = f"{holder.name}[...]" if holder.depth else holder.name
            found.setdefault(id(tensor), (tensor, set()))[1].add(name)
        return list(found.values())

    def _search(self, left_out: list[Tensor]) -> None:
        """Look for a name that a weight has lost to another tensor."""
        variables = self._variables()
        still = {id(tensor): names for tensor, names in variables}
        for weight in left_out:
            lost = (self._names.find(weight) or set()) - still.get(id(weight), set())
            for tensor, names in variables if lost else ():
                if names & lost and (site := self._replaced_at(weight, tensor)) is not None:
                    name = min(names & lost)
                    assignment = self._assignment(name, self.state.leaf(weight).made, site)
                    self._found.put(weight, Rebinding(name, site, assignment))

    def _replaced_at(self, weight: Tensor, new: Tensor) -> Site | None:
        """The new tensor gets the gradients, or is computed from the old one without a graph."""
        leaf = self.state.leaf(new)
        if leaf.is_in_optimizer or new.shape != weight.shape:
            return None
        if leaf.last_backward_with_gradient and leaf.made is not None:
            return leaf.made
        if self.engine.storage(new) is self.engine.storage(weight):
            return None  # `weight = weight.detach()` is a way to freeze it.
        cuts = (mark.cut for mark in self._cuts.marks_of([new]))
        return next((cut.site for cut in cuts if self.state.leaf(weight) in cut.leaves), None)

    def _assignment(self, name: str, old: Site | None, new: Site) -> Location | None:
        """Find the one statement that may have bound `name` to a tensor from elsewhere."""
        binds = functools.partial(_binds, name)
        made = self.spans.locate(new)
        if old is None or (made.statement is not None and binds(made.statement)):
            return None
        first = self.spans.locate(old)
        found = statements_in(self.user_frames(), [first.path, made.path], name, binds)
        found = [each for each in found if each.statement is not first.statement]
        return found[0] if len(found) == 1 else None

    def _explain(self, step: OptimizerEvent, found: Rebinding, count: int) -> Diagnosis | None:
        name, site, assignment = found
        if self._accidents.explains(step):
            return None
        return self.diagnose(
            Kind.NO_GRADIENT,
            f"`{name}` is bound to a new tensor, and the optimizer still holds the old one",
            site,
            "it is bound here" if assignment else "the new tensor is made here",
            location=assignment,
            help=f"keep the tensor, and write into it: `{name}.copy_(...)` under `torch.no_grad()`",
            notes=[f"the old one got no gradient in {self.steps_of(step, count)}"],
        )


def _binds(name: str, statement: ast.stmt) -> bool:
    return any(last_name(target) == name for target, _ in assignments(statement))


def _left_out(record: StepRecord) -> list[Tensor]:
    weights = (each for each in record.weights if not (each.got_gradient or each.gradient_norm))
    return [each.tensor for each in weights if each.tensor.requires_grad]
