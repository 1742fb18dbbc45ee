"""The base of an engine's adapter: it turns the engine's events on and off."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.statements import FailingStatements
from autograd_diagnosis.source.user_code import UserCode
from autograd_diagnosis.trace import errors
from autograd_diagnosis.trace.batches import Loaders
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.dispatch import Dispatch
from autograd_diagnosis.trace.engine import Engine, Extras
from autograd_diagnosis.trace.events import Failure
from autograd_diagnosis.trace.handler import Context, EventHandler
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.passes import Passes
from autograd_diagnosis.trace.policy import Policy
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.steps import Optimizers
from autograd_diagnosis.trace.trace import Trace

__tracebackhide__ = True


class Adapter(ABC):
    """Sends an engine's ops to `trace`, its passes to `passes` and its steps to `optimizers`.

    Runs nest, as a `watch()` block does in a test. The innermost gets the events.
    """

    def __init__(self, engine: Engine, extras: Extras | None = None) -> None:
        self.state = TraceState(engine, extras or Extras())
        idle = Context(self.state, Collector(Spans(Path(), UserCode())))
        self._idle = Dispatch(idle, (), Level.PASSES, Policy())
        self.trace = Trace(self.state, self._idle, self.classify)
        self.passes = Passes(self.trace)
        self.optimizers = Optimizers(self.trace)
        self.loaders = Loaders(self.trace)
        self.is_active = False  # While this is false, whatever is installed only passes calls on.
        self.level = Level.PASSES  # That of the innermost run.
        self._runs: list[Dispatch] = []

    @abstractmethod
    def install(self) -> None:
        """Report the engine's events from now on."""

    @abstractmethod
    def uninstall(self) -> None:
        """Undo all that `install` and `level_changed` did."""

    def level_changed(self) -> None:  # noqa: B027
        """Override this to report only what `self.level` needs. The trace drops the rest anyway."""

    @property
    def wants_ops(self) -> bool:
        return self.level is Level.OPS or self.trace.policy.wants_outer_ops

    def wanted_ops_changed(self) -> None:  # noqa: B027
        """Override this to report this thread's ops only if `wants_ops`. No op may be running."""

    def call(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run an op that was once given to `trace.op`, so that it gets there again."""
        return function(*args, **kwargs)

    def watch_for_replay(self) -> bool:
        """Until `uninstall`, set `collector.is_suspect` at a write that only ops would show.

        Return False where the engine cannot. Replay then traces every op of a test's first run.
        """
        return False

    def set_apart(self) -> AbstractContextManager[object]:
        """Trace this thread's ops in the block, whatever op or check the thread is inside."""
        return nullcontext()

    def classify(self, error: BaseException) -> errors.EngineError:
        """Say what one of the engine's errors is about."""
        return errors.classify(error)

    def start(
        self,
        collector: Collector,
        checks: Iterable[type[EventHandler]] = (),
        level: Level = Level.OPS,
        policy: Policy | None = None,
        outermost: bool = False,
        recorders: Iterable[EventHandler] = (),
    ) -> None:
        """`recorders` are made already, unlike `checks`. They may belong to another run."""
        context = Context(self.state, collector, self)
        context.handlers = {type(each): each for each in recorders}
        run = Dispatch(context, list(checks), level, policy or Policy())
        self._runs.insert(0 if outermost else len(self._runs), run)
        if len(self._runs) == 1:
            self.trace.switch_to(run)
            self.install()
        self._runs_changed()
        self.is_active = True

    def set_level(
        self, collector: Collector, level: Level, checks: Iterable[type[EventHandler]] | None = None
    ) -> None:
        """Change the level of a run, and perhaps its checks. Those that need ops start afresh."""
        for position, run in enumerate(self._runs):
            if run.collector is collector:
                kinds = run.context.kinds if checks is None else list(checks)
                # What a handler of ops knows is no longer true once it has missed some.
                kept, handlers = min(level, Level.STEPS), run.context.handlers.items()
                run.context.handlers = {k: each for k, each in handlers if k.level <= kept}
                self._runs[position] = Dispatch(run.context, kinds, level, run.policy)
        self._runs_changed()

    def program_failed(self, error: BaseException) -> None:
        trace = self.trace
        failure = Failure(self.classify(error), FailingStatements(trace.collector.spans, error))
        trace.guarded(trace.emit, "program_failed", failure)

    def conclude(self, lowest: Level = Level.PASSES) -> None:
        """Have the checks that need `lowest`, or a higher level, report what they deferred."""
        dispatch = self.trace.dispatch
        for handler in dispatch.handlers:
            if handler.level >= lowest and handler.context is dispatch.context:
                self.trace.guarded(handler.program_ended)

    def stop(self, collector: Collector) -> None:
        self._runs = [each for each in self._runs if each.collector is not collector]
        self._runs_changed()
        if not self._runs:
            self.is_active = False
            self.uninstall()

    def _runs_changed(self) -> None:
        innermost = self._runs[-1] if self._runs else self._idle
        level = innermost.level
        if level is Level.OPS and self.level is not Level.OPS:
            self.state.first_sequence_nr = self.trace.engine.next_sequence_nr()
        self.level = level
        self.trace.switch_to(innermost)
        self.trace.traces_ops = level is Level.OPS
        self.level_changed()
