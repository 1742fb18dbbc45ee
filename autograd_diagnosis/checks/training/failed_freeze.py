"""`failed-freeze`: `requires_grad = False` is set where it has no effect, so weights train."""

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import weights
from autograd_diagnosis.recorders.freeze_flags import FreezeFlags, is_freeze_flag
from autograd_diagnosis.source.search import loaded_files, statements_in
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.actors import Actor
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import WeakTable


@dataclass
class FreezeAttempt:
    """A line that was meant to freeze weights."""

    site: Site
    location: Location
    attribute: str
    label: str
    is_uncertain: bool = False
    is_on_alias: bool = False
    trained: list[Tensor] = field(default_factory=list)


@dataclass
class FrozenAlias:
    """`requires_grad = False` was set on a parameter's `.data`, `detach()` or state dict entry."""

    site: Site
    is_used: bool = False  # If so, the program wanted a constant tensor, and not a frozen weight.
    optimizers: set[int] = field(default_factory=set)  # Those whose steps counted as evidence.


class AliasesByParameter(WeakTable[FrozenAlias]):
    """For each parameter, the alias that was frozen in its place."""


class UnusedAliases(WeakTable[FrozenAlias]):
    """The frozen aliases that are still alive, and that no op has read so far."""


class FailedFreeze(EvidenceCheck):
    """Finds weights that are trained although the program has tried to freeze them."""

    kinds = (Kind.FAILED_FREEZE,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._modules = context.check(FreezeFlags).modules
        self._aliases = self.state.table(AliasesByParameter)
        self._unused = self.state.table(UnusedAliases)
        self._attribute_lines: dict[str, list[Location]] = {}

    def before_write(self, call: Call) -> None:
        if call.name != "requires_grad_":
            return
        tensor = call.operands[0]
        storage = self.state.known_storage(tensor)
        parameter = storage.leaf.tensor if storage is not None and storage.leaf else None
        if parameter is None:
            return
        flag = call.argument("requires_grad", 1)
        if tensor is parameter or flag is None or flag:
            self._aliases.discard(parameter)
            return
        # On an alias that needs no gradient anyway, the call changes nothing.
        is_whole = tensor.numel() == parameter.numel()
        is_alias = is_whole and not self.state.extras.is_parameter(tensor)
        if is_alias and not tensor.requires_grad and self.spans.is_direct(call.site):
            self._aliases.put(parameter, self._unused.put(tensor, FrozenAlias(call.site)))

    def wants(self, op: Op) -> Gate:
        return not op.changes_flag and self._unused

    def after_op(self, call: Call) -> None:
        for operand in call.operands:
            alias = self._unused.find(operand)
            # Loading the state dict back into the model is part of the same mistake.
            if alias is not None and call.actor is not Actor.STATE_LOAD:
                alias.is_used = True
                self._unused.discard(operand)
                for optimizer in alias.optimizers:
                    self.refute(optimizer)

    def before_step(self, step: OptimizerEvent) -> None:
        has_attempts = bool(self._modules or self._aliases)
        trained = {
            id(weight.tensor): weight.tensor
            for weight in step.record.weights
            if weight.has_had_gradient and weight.gradient_norm is not None
            if (has_attempts or vars(weight.tensor)) and weight.tensor.requires_grad
        }
        attempts: dict[object, FreezeAttempt] = {}
        for attempt, tensors in self._attempts(step, trained):
            key = attempt.location.path, attempt.location.start
            found = attempts.setdefault(key, attempt).trained
            seen = set(map(id, found))
            found += [tensor for tensor in tensors if id(tensor) not in seen]
        causes = {key: functools.partial(self._explain, step, a) for key, a in attempts.items()}
        self.weigh(step.identity, causes)

    def _attempts(
        self, step: OptimizerEvent, trained: dict[int, Tensor]
    ) -> Iterator[tuple[FreezeAttempt, list[Tensor]]]:
        for module, (site, name) in self._modules.pairs():
            parameters = list(module.parameters())
            # If some of its weights really are frozen, the flag is just a record of that.
            if all(each.requires_grad for each in parameters):
                tensors = [each for each in parameters if id(each) in trained]
                location = self.spans.locate(site)
                if tensors and self.spans.is_direct(site) and not _is_read_back(location, name):
                    label = "on a module, this is only a new attribute"
                    yield FreezeAttempt(site, location, name, label), tensors
        for tensor, alias in self._aliases.pairs():
            if id(tensor) in trained and not alias.is_used:
                alias.optimizers.add(step.identity)
                label = "this freezes a detached alias, not the parameter"
                location = self.spans.locate(alias.site)
                attempt = FreezeAttempt(alias.site, location, "requires_grad", label)
                yield replace(attempt, is_on_alias=True), [tensor]
        for tensor in trained.values():
            for name, value in vars(tensor).items():
                if value is False and is_freeze_flag(name) and (lines := self._lines_setting(name)):
                    label = f"`{name}` is only a new attribute"
                    yield FreezeAttempt(step.site, lines[0], name, label, len(lines) > 1), [tensor]

    def _lines_setting(self, name: str) -> list[Location]:
        """Search the source, as setting or reading a tensor's own attribute makes no event."""
        if name not in self._attribute_lines:
            frames, files = self.user_frames(), loaded_files(self.spans.is_user_code)
            found = statements_in(frames, files, name, functools.partial(_sets, name))
            self._attribute_lines[name] = [] if found and _is_read_back(found[0], name) else found
        return self._attribute_lines[name]

    def _explain(self, step: OptimizerEvent, attempt: FreezeAttempt, count: int) -> Diagnosis:
        location, fix = attempt.location.whole_statement(), ""
        help = "call `requires_grad_(False)` on the parameters"
        owner = _flagged_object(attempt.location.statement, attempt.is_on_alias)
        if owner is not None:
            fix = f"{location.text(owner)}.requires_grad_(False)"
        elif attempt.is_on_alias:
            help += (
                ", and take them from `named_parameters()`: `state_dict()`, `.data` and "
                "`detach()` give aliases"
            )
        names = self.names_of(attempt.trained)
        notes = [f"{names} got gradients in {self.steps_of(step, count)}"]
        if attempt.is_uncertain:
            notes.append(f"several lines set `{attempt.attribute}`, so the line is uncertain")
        subject = weights(len(attempt.trained), "is", "are")
        return self.diagnose(
            Kind.FAILED_FREEZE,
            f"{subject} still trained, because this line freezes nothing",
            attempt.site,
            attempt.label,
            location=location,
            help=f"write `{fix}`" if fix else help,
            fix=fix,
            notes=notes,
            uncertain=attempt.is_uncertain,
        )


def _sets(name: str, statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=targets, value=value) if ast.unparse(value) != "True":
            return any(getattr(target, "attr", "") == name for target in targets)
    return False


def _is_read_back(location: Location, name: str) -> bool:
    """Say whether the program reads the attribute, and so gives it a meaning of its own."""
    syntax = location.syntax
    return syntax is None or syntax.names(syntax.tree).is_flag_read(name)


def _flagged_object(statement: ast.stmt | None, is_on_alias: bool) -> ast.expr | None:
    """Return the module or parameter that a statement meant to freeze, if it names one."""
    match statement:
        case ast.Assign(targets=[ast.Attribute(value=owner)], value=ast.Constant(False)):
            pass
        case ast.Expr(ast.Call(func=ast.Attribute(value=owner, attr="requires_grad_"))):
            pass
        case _:
            return None
    match owner:
        case ast.Attribute(parameter, "data") | ast.Call(ast.Attribute(parameter, "detach")):
            return parameter
    return None if is_on_alias else owner
