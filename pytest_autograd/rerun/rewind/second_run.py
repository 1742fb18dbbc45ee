"""Runs the notes of a bad step again, on the side, for the checks of the run to see."""

import functools
import inspect
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from autograd_diagnosis.model.errors import error_text
from autograd_diagnosis.source.sites import Locals, Site
from autograd_diagnosis.trace.containers import rebuilt
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.handler import Recorder
from autograd_diagnosis.trace.levels import Level
from pytest_autograd.rerun.rewind.noter import Noter
from pytest_autograd.rerun.rewind.notes import Note, Value, history_of
from pytest_autograd.rerun.side import call_from, on_the_side, returned_tensors

__tracebackhide__ = True

_OUTSIDE_MODULES = "only the calls of modules could be run again, and not the ops between them"
ALONE = "the step could not be run again without the other ranks, and not all of them saw it fail"


class _CannotRun(BaseException):
    """Ends a second run. Its text says why."""


class SecondRun(Recorder):
    """Each one runs once. The run has to be at the level of ops by then."""

    level = Level.STEPS

    def __init__(
        self, noter: Noter, with_other_ranks: bool = False, error: BaseException | None = None
    ) -> None:
        """`error` has ended the program. If it comes again, its cause is reported."""
        super().__init__(noter.context)
        self.reason_not_replayable = ""
        self.has_stopped = False  # It could not run to its end.
        self.twins: list[tuple[Tensor, Tensor]] = []  # The program's tensors, with this run's.
        self.compiled_code_draws = False  # If so, it has drawn other numbers than this eager run.
        self._noter = noter
        self._passes = {each.note: each for each in noter.notes.passes}
        self._with_other_ranks = with_other_ranks
        self._error = error
        self._outputs: dict[Note, dict[object, Tensor]] = {}
        self._cut: dict[Value, Tensor] = {}  # Copies of kept tensors, without their graphs.
        self._running: tuple[Note, int] | None = None  # With the number of its first node.
        self._loose_ends: list[Note] = []  # The calls that feed a loss which was not noted.
        if any(self._has_unnoted_loss(note) for note in self._passes):
            self._loose_ends = list(noter.notes.calls)
            self.reason_not_replayable = _OUTSIDE_MODULES
        roots = noter.notes.bad_reads if error is None else noter.notes.alive()
        self._notes = history_of([*roots, *self._passes, *self._loose_ends])
        self.compiled_calls = [site for note in self._notes for site in note.compiled.values()]
        self._wanted = {(x.note, x.position) for note in self._notes for x in note.operands}

    def outline(self) -> list[str] | None:
        """Return the calls that may talk to other ranks, or None if running them would do harm."""
        passes = list(self._passes.values())
        if not passes or passes[-1].is_kept_back:  # This run would add to those gradients.
            return None
        with self.engine.unobserved():
            calls = [
                x
                for x in self._notes
                if not x.op or x in self._passes or self._needs_other_ranks(x)
            ]
        return [self.reason_not_replayable, *(x.op or type(x.function).__name__ for x in calls)]

    def run(self, more_leaves: Sequence[Tensor] = ()) -> None:
        """The notes lack the leaves that only a pass inside another has reached."""
        noter, collector, adapter = self._noter, self.collector, self.context.adapter
        leaves = [*(x for each in self._passes.values() for x in each.leaves), *more_leaves]
        with self.engine.unobserved():
            gradients = {id(x): (x, x.grad) for x in leaves}
            is_sharded = any(map(self.state.extras.needs_other_ranks, leaves))
            if not self._with_other_ranks and (
                is_sharded or any(map(self._needs_other_ranks, self._notes))
            ):
                self.reason_not_replayable, self.has_stopped = ALONE, True
                return
        checks = [each for each in adapter.trace.dispatch.handlers if each.level is Level.OPS]
        reached = [note.function for note in self._notes if not note.op]
        reached += [each for note in self._notes for each in note.arguments[0] if callable(each)]
        count = collector.backward_count
        collector.backward_count -= len(self._passes)
        with (
            on_the_side(adapter, collector, (), reached, noter.streams, [self, *checks]),
            self.state.extras.without_averaging(),
        ):
            try:
                self._run_all(self._notes)
            except _CannotRun as stop:
                self.reason_not_replayable, self.has_stopped = str(stop), True
            except Exception as raised:
                words = f"{type(raised).__name__}: {error_text(raised)}".partition("\n")[0]
                self.reason_not_replayable = f"run again, the step raised {words}"
                if type(raised) is type(self._error):
                    collector.report(collector.explanation(raised))
            finally:
                collector.backward_count = count
            with self.engine.unobserved():
                pairs = [(own, leaf.grad) for leaf, own in gradients.values()]
            self.twins[:0] = [(x, y) for x, y in pairs if not (x is None or y is None or x is y)]

    def before_write(self, call: Call) -> None:
        if call.op.is_collective and not self._with_other_ranks:
            raise _CannotRun(ALONE)

    def after_op(self, call: Call) -> None:
        if self._running is None:
            return
        note, first = self._running
        self.compiled_code_draws |= call.op.draws and bool(note.compiled)
        for result in call.results if call.records else ():
            if (node := self.engine.grad_fn(result)) is not None:
                position = self.engine.sequence_nr(node) - first, result.output_nr
                if (note, position) in self._wanted:
                    self._outputs[note][position] = result

    def _needs_other_ranks(self, note: Note) -> bool:
        values = note.function, *(each.tensor for each in note.operands)
        return any(map(self.state.extras.needs_other_ranks, values))

    def _has_unnoted_loss(self, note: Note) -> bool:
        return bool(note.op) and any(each.note is None for each in note.arguments[0][0])

    def _run_all(self, notes: list[Note]) -> None:
        uses = Counter([*self._loose_ends, *(x.note for note in notes for x in note.operands)])
        for note in notes:
            if note in self._passes:
                self.collector.backward_count = self._passes[note].number
            if note in self._passes and self._has_unnoted_loss(note):
                self._run_loose_ends(note)
            else:
                self._run(note)
            for each in note.operands:  # Free the activations as early as the program did.
                uses[each.note] -= 1
                if each.note is not None and not uses[each.note]:
                    del self._outputs[each.note]

    def _run(self, note: Note) -> None:
        extras, function = self.state.extras, note.function
        with self.engine.unobserved():
            args, kwargs = rebuilt(note.arguments, Value, self._tensor_for)
            written = list(map(self._tensor_for, note.written))
        if note.module_state is not None:
            self.twins += note.module_state.restore()
            if note.function.training != note.is_training:
                note.function.train(note.is_training)
        if note.random_state is not None:
            self._noter.streams.restore(note.random_state)
        call, site = functools.partial(function, *args, **kwargs), note.site
        if note.op in ("backward", "grad"):
            site = _caller_of(function, site)
            # The pass may lead into a graph of the program's, which it must not free.
            call.keywords["retain_graph"] |= self._error is None
        elif note.op:
            call = functools.partial(self.context.adapter.call, note.op, function, args, kwargs)
        self._outputs[note], self._running = {}, (note, self.engine.next_sequence_nr())
        with extras.in_modes(note.modes):
            result = call_from(self.state.sites, site, call)
            results = returned_tensors(result, self.engine.tensor_type)
        self._outputs[note].update(enumerate([*results, *written]))
        if note.op == "grad":
            self.twins += zip(
                self._passes[note].results if note in self._passes else (), results, strict=False
            )

    def _run_loose_ends(self, backward: Note) -> None:
        """Without the loss, send a gradient of 1 to each output that is finite, or is a mask."""
        api, calls = self.state.extras.api, self._loose_ends
        self._outputs[backward], self._loose_ends = {}, [x for x in calls if x.time > backward.time]
        results = [x for y in calls if y.time < backward.time for x in self._outputs[y].values()]
        if results := [each for each in results if each.requires_grad]:
            gradients = [api.where(x < math.inf, api.ones_like(x), x.detach()) for x in results]
            call = functools.partial(api.autograd.backward, results, gradients, retain_graph=True)
            call_from(self.state.sites, backward.site, call)

    def _tensor_for(self, value: Value) -> Any:
        kept, engine = value.tensor, self.engine
        made = None if value.note is None else self._outputs[value.note].get(value.position)
        if made is not None and (kept is None or made.shape == kept.shape):
            return made
        if kept is None:
            raise _CannotRun("run again, a call in the step returned something else")
        if value.version not in (None, engine.version(kept)):
            self.reason_not_replayable = "a tensor that the step began with was written to since"
        if engine.grad_fn(kept) is None:
            return kept
        if value not in self._cut:
            self.reason_not_replayable = self.reason_not_replayable or (
                "a part of the step's graph was made by code that could not be run again"
            )
            with self.state.extras.api.enable_grad():
                self._cut[value] = kept.detach().requires_grad_().clone()
        return self._cut[value]


def _caller_of(function: Any, site: Site) -> Site:
    """Return a site without the frames that a new call of `function` makes again."""
    codes = [code for code, _ in site.frames()]
    own = getattr(inspect.unwrap(function), "__code__", None)
    if own is None or own not in codes:
        return site
    depth = codes.index(own) + 1
    caller = site.outer(depth)
    caller.locals = site.locals and Locals(site.locals.scopes[depth:])
    return caller
