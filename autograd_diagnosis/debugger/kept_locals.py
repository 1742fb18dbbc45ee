"""Keeps the locals of call sites for a debugger stop, in debug mode only.

A loop's locals hold the last step's loss, whose graph holds the locals before those. So locals
are released as they age, or a training loop would keep every step.
"""

import weakref
from collections import deque
from collections.abc import Callable
from types import FrameType

from autograd_diagnosis.source.sites import Locals, Variables

MAX_KEPT = 20_000
MAX_BACKWARD_PASSES = 16


class KeptLocals:
    """The locals of one test, script or block, from the oldest to the newest."""

    def __init__(self, is_user_code: Callable[[str], bool]) -> None:
        self._is_user_code = is_user_code
        self._passes = 0
        self._kept: deque[tuple[int, weakref.ref[Locals]]] = deque()
        self._just_freed: list[Locals] = []
        self._freed_before: list[Locals] = []

    def snapshot(self, frame: FrameType | None, depth: int) -> Locals:
        scopes: list[Variables | None] = []
        while frame is not None and len(scopes) < depth:
            is_wanted = self._is_user_code(frame.f_code.co_filename)
            scopes.append((frame.f_globals, dict(frame.f_locals)) if is_wanted else None)
            frame = frame.f_back
        return self.keep(Locals(scopes))

    def keep(self, kept: Locals) -> Locals:
        self._kept.append((self._passes, weakref.ref(kept)))
        if len(self._kept) > MAX_KEPT:
            self._release_oldest()
        return kept

    def node_freed(self, kept: Locals) -> None:
        """Keep a freed node's locals for one more pass, which may fail on that node."""
        self._just_freed.append(kept)

    def backward_ended(self) -> None:
        self._passes += 1
        for kept in self._freed_before:
            kept.release()
        self._freed_before, self._just_freed = self._just_freed, []
        while self._kept and self._kept[0][0] < self._passes - MAX_BACKWARD_PASSES:
            self._release_oldest()

    def release_all(self) -> None:
        while self._kept:
            self._release_oldest()

    def _release_oldest(self) -> None:
        if kept := self._kept.popleft()[1]():
            kept.release()
