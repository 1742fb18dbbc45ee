"""`failed-freeze`: `requires_grad = False` is set where it means nothing, and the weights train."""

import ast
import difflib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.search import loaded_files, statements_in
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.check import Context
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Assignment, Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, listed, weights
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import WeakTable


@dataclass
class Attempt:
    """A line that was meant to freeze weights."""

    site: Site
    location: Location
    attribute: str
    label: str
    is_uncertain: bool = False
    trained: list[Tensor] = field(default_factory=list)


class FlaggedModules(WeakTable[tuple[Site, str]]):
    """The modules on which such a flag was set, with where and under which name."""


class FlaggedAliases(WeakTable[Site]):
    """The parameters whose `.data`, or whose entry in a state dict, was frozen instead."""


class FailedFreeze(EvidenceCheck):
    """Finds weights that are trained although the program has tried to freeze them."""

    kinds = (Kind.FAILED_FREEZE,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._modules = self.state.table(FlaggedModules)
        self._aliases = self.state.table(FlaggedAliases)
        self._stray_lines: dict[str, tuple[Location, bool] | None] = {}

    def attribute_set(self, assignment: Assignment) -> None:
        if _is_freeze_flag(assignment.attribute):
            if assignment.value is False:
                self._modules.put(assignment.module, (assignment.site, assignment.attribute))
            else:
                self._modules.discard(assignment.module)

    def wants(self, op: Op) -> bool:
        return op.name == "requires_grad_"

    def after_op(self, call: Call) -> None:
        tensor = call.operands[0]
        storage = self.state.known_storage(tensor)
        parameter = storage.leaf.tensor if storage is not None and storage.leaf else None
        if parameter is None:
            return
        if tensor.requires_grad or tensor is parameter:
            self._aliases.discard(parameter)
        elif _freezes_an_alias(self.spans.locate(call.site)):
            self._aliases.put(parameter, call.site)

    def before_step(self, step: OptimizerEvent) -> None:
        has_attempts = bool(self._modules or self._aliases)
        trained = {
            id(tensor): tensor
            for tensor, leaf in step.parameters
            if leaf.last_backward_with_gradient and (has_attempts or vars(tensor))
            if tensor.requires_grad and tensor.grad is not None
        }
        attempts: dict[object, Attempt] = {}
        for attempt, tensors in self._attempts(step, trained):
            key = attempt.location.path, attempt.location.start
            found = attempts.setdefault(key, attempt).trained
            seen = set(map(id, found))
            found += [tensor for tensor in tensors if id(tensor) not in seen]
        causes = {key: functools.partial(self._explain, step, a) for key, a in attempts.items()}
        self.weigh(step.identity, causes)

    def _attempts(
        self, step: OptimizerEvent, trained: dict[int, Tensor]
    ) -> Iterator[tuple[Attempt, list[Tensor]]]:
        for module, (site, name) in self._modules.pairs():
            parameters = list(module.parameters())
            # Where some of its weights are really frozen, the flag only records that.
            if all(each.requires_grad for each in parameters):
                tensors = [each for each in parameters if id(each) in trained]
                location = self.spans.locate(site)
                if tensors and self.spans.is_direct(site) and not _is_read_back(location, name):
                    label = "on a module, this is only a new attribute"
                    yield Attempt(site, location, name, label), tensors
        for tensor, site in self._aliases.pairs():
            if id(tensor) in trained:
                label = "this freezes a temporary alias, not the parameter"
                yield Attempt(site, self.spans.locate(site), "requires_grad", label), [tensor]
        for tensor in trained.values():
            for name, value in vars(tensor).items():
                if value is False and _is_freeze_flag(name) and (found := self._stray_line(name)):
                    label = f"`{name}` is only a new attribute"
                    yield Attempt(step.site, found[0], name, label, found[1]), [tensor]

    def _stray_line(self, name: str) -> tuple[Location, bool] | None:
        """Setting an attribute of a tensor makes no event, so its line is looked for."""
        if name not in self._stray_lines:
            frames, files = self.user_frames(), loaded_files(self.spans.is_user_code)
            found = statements_in(frames, files, name, functools.partial(_sets, name))
            is_used = found and _is_read_back(found[0], name)
            self._stray_lines[name] = (found[0], len(found) > 1) if found and not is_used else None
        return self._stray_lines[name]

    def _explain(self, step: OptimizerEvent, attempt: Attempt, count: int) -> Diagnosis:
        location, fix = attempt.location, ""
        if (statement := location.statement) is not None:
            location = location.of(statement)
        help = "call `requires_grad_(False)` on the parameters"
        owner = _flagged_object(statement)
        if owner is not None and _is_from_a_state_dict(location, owner):
            help += ", and take them from `named_parameters()`, not from `state_dict()`"
        elif owner is not None:
            fix = f"{location.text(owner)}.requires_grad_(False)"
        names = listed([self.name_of(tensor) for tensor in attempt.trained])
        notes = [f"{names} got gradients in {self.steps_of(step, count)}"]
        if attempt.is_uncertain:
            notes.append(f"several lines set `{attempt.attribute}`, so the line is uncertain")
        return self.diagnose(
            Kind.FAILED_FREEZE,
            f"{weights(len(attempt.trained), 'is', 'are')} trained, as this line freezes nothing",
            attempt.site,
            attempt.label,
            location=location,
            help=f"write `{fix}`" if fix else help,
            fix=fix,
            notes=notes,
            uncertain=attempt.is_uncertain,
        )


@functools.lru_cache(maxsize=4096)
def _is_freeze_flag(name: str) -> bool:
    """Besides misspellings there is `trainable`, which is how Keras freezes a layer."""
    if name.startswith("_"):
        return False
    letters = name.replace("_", "").lower()
    is_close = difflib.SequenceMatcher(None, letters, "requiresgrad").ratio() > 0.85
    return is_close or letters == "trainable"


def _sets(name: str, statement: ast.stmt) -> bool:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    is_true = isinstance(statement, ast.Assign) and ast.unparse(statement.value) == "True"
    return not is_true and any(getattr(target, "attr", None) == name for target in targets)


def _is_read_back(location: Location, name: str) -> bool:
    """Say whether the program reads the flag itself, which makes it a setting of its own."""
    if location.syntax is None:
        return True
    for node in ast.walk(location.syntax.tree):
        is_read = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
        if is_read and getattr(node, "attr", "") == name:
            # Any program reads `requires_grad` of tensors, so only a module's own counts.
            if not name.startswith("requires_grad") or ast.unparse(node) == f"self.{name}":
                return True
        elif isinstance(node, ast.Constant) and node.value == name != "requires_grad":
            return True
    return False


def _flagged_object(statement: ast.stmt | None) -> ast.expr | None:
    """Return `x`, for `x.flag = False`, `x.data.flag = False` or `x.data.requires_grad_(False)`."""
    match statement:
        case ast.Assign(targets=[ast.Attribute(value=owner)], value=ast.Constant(False)):
            pass
        case ast.Expr(ast.Call(func=ast.Attribute(value=owner, attr="requires_grad_"))):
            pass
        case _:
            return None
    return owner.value if isinstance(owner, ast.Attribute) and owner.attr == "data" else owner


def _freezes_an_alias(location: Location) -> bool:
    """An alias that the program goes on to use is frozen for its own sake."""
    match location.statement:
        case ast.Assign(targets=[ast.Attribute(value=owner)]) | ast.Expr(
            ast.Call(func=ast.Attribute(value=owner))
        ):
            return _is_from_a_state_dict(location, owner) or getattr(owner, "attr", "") == "data"
    return False


def _is_from_a_state_dict(location: Location, owner: ast.expr) -> bool:
    loops = [node.iter for node in location.enclosing() if isinstance(node, ast.For)]
    return any("state_dict()" in ast.unparse(each) for each in (owner, *loops))
