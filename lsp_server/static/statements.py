"""Reads a function statement by statement, along every branch, and into the file's own helpers."""

import ast
import re
from collections.abc import Sequence

from autograd_diagnosis.source.names import variables_in

from .calls import Calls
from .expressions import Expressions
from .graph import Arm, Conflict, Flow, Guard, Tape
from .parameters import bind, presume_optimizer, presume_tensor, presumed_flows
from .program import EntryPoint, Program, is_without_grad
from .values import (
    ANY_ARGUMENTS,
    NONE,
    Arguments,
    Class,
    Function,
    Group,
    Instance,
    Plain,
    Sequential,
    Tensor,
    Value,
    join,
    nodes_in,
    unknown,
)

MAX_CALL_DEPTH = 4
MAX_HELPER_LINES = 400  # in all, for one function that is checked
_MAX_REPEATED_LOOPS = 2  # nested
# Any other context may turn gradients off.
_HARMLESS_CONTEXT = re.compile(
    r"autocast|enable_grad|anomaly|record_function|profile|device|open|tqdm|warn|fork_rng|sdp"
)
_LISTS = (Group, Sequential)
_EXPECTS_ERROR = re.compile(r"raises|suppress", re.IGNORECASE)


class Reader:
    """Reads one entry, or the top level of the file."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.tape = Tape()
        self.calls = Calls(program, self.tape, self._enter)
        self._active: list[ast.AST] = []
        self._lines_left = MAX_HELPER_LINES

    def read_top_level(self) -> list[Conflict]:
        _Body(self.calls, {}).block(self.program.syntax.tree.body)
        return list(self.tape.conflicts.values())

    def read_entry(self, entry: EntryPoint) -> list[Conflict]:
        definition, arguments = entry.definition, ANY_ARGUMENTS
        if entry.owner and not _decorators(definition) & {"staticmethod", "classmethod"}:
            unread = None if definition.name == "__init__" else ANY_ARGUMENTS
            arguments = arguments.after(Instance(entry.owner, unread))
        self._active.append(definition)
        names = bind(definition, arguments, presumed_flows(entry))
        presume_optimizer(names)
        if entry.is_forward:
            presume_tensor(names, self.program.text(definition))
        _Body(self.calls, names, entry).block(definition.body)
        return list(self.tape.conflicts.values())

    def _enter(self, function: Function, arguments: Arguments) -> Value:
        definition = function.definition
        size = (definition.end_lineno or definition.lineno) - definition.lineno + 1
        decorators = _decorators(definition)
        if is_without_grad(definition):
            return unknown(Flow.NONE)
        if (
            decorators - {"staticmethod"}
            or definition in self._active
            or len(self._active) > MAX_CALL_DEPTH
            or size > self._lines_left
        ):
            return self.calls.derived(arguments) if definition.name == "forward" else unknown()
        self._lines_left -= size
        if function.owner and not decorators:
            arguments = arguments.after(function.owner)
        self._active.append(definition)
        result = _Body(self.calls, bind(definition, arguments)).result_of(definition.body)
        self._active.pop()
        return result


class _Body(Expressions):
    """Reads the statements of one call. `entry` is given for the outermost."""

    def __init__(
        self, calls: Calls, names: dict[str, Value], entry: EntryPoint | None = None
    ) -> None:
        super().__init__(calls, names)
        self._entry = entry
        self._jumps = 0  # how many `break` and `continue` were read
        self._returns: list[tuple[Guard, Value]] = []

    def result_of(self, statements: Sequence[ast.stmt]) -> Value:
        around = self.tape.guard
        if self.block(statements):
            self._returns.append((self.tape.guard, NONE))
        for guard, _ in self._returns:  # for the caller, each path that returned goes on
            for arm in guard:
                arm.excluded = False
        self.tape.guard = around
        return join(self._returns) if self._returns else unknown()

    def block(self, statements: Sequence[ast.stmt]) -> bool:
        """Tell whether the end is reached."""
        return all(self._statement(statement) for statement in statements)

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.Expr():
                self.value(node.value)
            case ast.If():
                return self._if(node)
            case ast.Return():
                value = self.value(node.value) if node.value else NONE
                self._returns.append((self.tape.guard, value))
                if self._entry and self._entry.is_forward:
                    self.tape.returned(nodes_in(value))
                elif self._entry and self._entry.returns_loss:
                    self.tape.returned(nodes_in(value), is_loss=True)
                return False
            case ast.AugAssign():
                self._augmented(node)
            case ast.AnnAssign(value=ast.expr() as given):
                self.assign(node.target, self.value(given))
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.With() | ast.AsyncWith():
                return self._with(node)
            case ast.Try() | ast.TryStar():
                return self._try(node)
            case ast.Match():
                return self._match(node)
            case ast.Break() | ast.Continue():
                self._jumps += 1
                return False
            case ast.Raise():
                return False
            case ast.Delete():
                for name in variables_in(node):
                    if type(self.names.get(name)) in _LISTS:
                        self.names[name] = unknown()
            case ast.Assert():
                self.value(node.test)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                # A nested function is not entered: its free names are not followed.
                is_global = self.calls.program.names.get(node.name) == Function(node)
                self.names[node.name] = Function(node) if is_global else Plain.OTHER
            case ast.ClassDef():
                self.names[node.name] = Class(node)
        return True

    def _augmented(self, node: ast.AugAssign) -> None:
        target = node.target
        if type(target) is ast.Subscript:
            owner = self.value(target.value)
            item, value = self.item(owner, target.slice), self.value(node.value)
            result = self.tensors.augmented(node.op, item, value, node)
            if type(owner) is Tensor and not (
                type(item) is Tensor and item.storage is owner.storage
            ):
                self.tensors.write("copy", [owner, result], node)
            return
        before = self.value(target)
        after = self.tensors.augmented(node.op, before, self.value(node.value), node)
        if after is not before:
            self.assign(target, after)

    def _if(self, node: ast.If) -> bool:
        truth = self.truth(node.test)
        if truth is not None:
            return self.block(node.body if truth else node.orelse)
        return self._branch(self.arms(node.test), [node.body, node.orelse])

    def _match(self, node: ast.Match) -> bool:
        self.value(node.subject)
        for part in (part for case in node.cases for part in ast.walk(case.pattern)):
            if name := getattr(part, "name", None) or getattr(part, "rest", None):
                self.names[name] = unknown()
        blocks = [case.body for case in node.cases]
        return self._branch(self.cases(node.subject, node, len(blocks)), blocks)

    def _branch(self, arms: Sequence[Arm], blocks: Sequence[Sequence[ast.stmt]]) -> bool:
        around, names = self.tape.guard, self.names
        ends: list[tuple[Guard, dict[str, Value]]] = []
        for arm, block in zip(arms, blocks, strict=True):
            self.tape.guard, self.names = (*around, arm), dict(names) if block else names
            if self.block(block):
                ends.append((self.tape.guard, self.names))
            arm.excluded = True
        for guard, _ in ends:
            guard[len(around)].excluded = False
        if len(ends) == 1:  # the rest of the function is, in effect, inside this arm
            self.tape.guard, self.names = ends[0]
        else:
            self.tape.guard, self.names = around, _joined_names(names, ends)
        return bool(ends)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        """Read the body twice, since one round may overwrite what the round before saved."""
        if isinstance(node, ast.While) and self.truth(node.test) is False:
            return
        around, jumps = self.tape.guard, self._jumps
        writes = self.tape.write_count
        self.loop_depth += 1
        for _ in range(2 if self.loop_depth <= _MAX_REPEATED_LOOPS else 1):
            if not isinstance(node, ast.While):
                self.assign(node.target, self.loop_value(node.iter))
            goes_on = self.block(node.body)
            if self._jumps > jumps or not goes_on:  # other paths come back in here
                self.tape.guard = around
            if not goes_on or self.tape.write_count == writes:
                break
        self.loop_depth -= 1
        self.block(node.orelse)

    def _with(self, node: ast.With | ast.AsyncWith) -> bool:
        around = self.tape.grad_enabled, self.calls.errors_expected
        for item in node.items:
            context = item.context_expr
            name = self.calls.program.dotted(getattr(context, "func", context))
            if _EXPECTS_ERROR.search(name):
                self.calls.errors_expected = True
            elif name.endswith("set_grad_enabled") and (mode := getattr(context, "args", None)):
                self.tape.grad_enabled = self.truth(mode[0]) is True
            elif name.endswith("enable_grad") or not _HARMLESS_CONTEXT.search(name):
                self.tape.grad_enabled = name.endswith("enable_grad")
            if item.optional_vars:
                self.assign(item.optional_vars, unknown())
        goes_on = self.block(node.body)
        self.tape.grad_enabled, self.calls.errors_expected = around
        return goes_on

    def _try(self, node: ast.Try | ast.TryStar) -> bool:
        """Read the path on which nothing is raised."""
        around = self.calls.errors_expected
        self.calls.errors_expected = around or bool(node.handlers)
        goes_on = self.block(node.body)
        self.calls.errors_expected = around
        goes_on = goes_on and self.block(node.orelse)
        return self.block(node.finalbody) and goes_on


def _joined_names(
    before: dict[str, Value], ends: Sequence[tuple[Guard, dict[str, Value]]]
) -> dict[str, Value]:
    changed = {
        name: None
        for _, names in ends
        if names is not before
        for name, value in names.items()
        if before.get(name) is not value
    }
    return before | {
        name: join([(guard, names.get(name, NONE)) for guard, names in ends]) for name in changed
    }


def _decorators(definition: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    return {getattr(each, "id", "") for each in definition.decorator_list}
