"""What autograd keeps for each thread."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor
    from autograd_core.autograd.engine import BackwardPass
    from autograd_core.autograd.tangents import Level
    from autograd_core.dtypes import dtype

PackHooks: TypeAlias = tuple[Callable[[Any], Any], Callable[[Any], Any]]


class ThreadState(threading.local):
    """One thread's modes, and the backward pass that it is running."""

    def __init__(self) -> None:
        self.grad_enabled = True
        self.inference = False
        # Whether ops add to the graph. It follows from the two above; each op reads only this.
        self.recording = True
        self.pack_hooks: tuple[PackHooks, ...] = ()
        self.pack_hooks_refusal: str | None = None
        self.backward_pass: BackwardPass | None = None
        self.backward_depth = 0
        self.multithreading = True
        # The levels of forward mode that are open, outermost first.
        self.dual_levels: tuple[Level, ...] = ()
        # The names of the `func` transforms that are running, outermost first.
        self.transforms: tuple[str, ...] = ()
        self.refuses_randomness = False
        # The type that autocast computes products in, or None where it is off.
        self.autocast: dtype | None = None
        # The casts of weights in the outermost autocast block, by the weight's id. Each holds it.
        self.cast_weights: dict[tuple[int, dtype], tuple[Tensor, Tensor]] | None = None
        self.caches_casts = True

    def set_grad_enabled(self, enabled: bool) -> bool:
        """Return the earlier setting."""
        earlier, self.grad_enabled = self.grad_enabled, enabled
        self.recording = enabled and not self.inference
        return earlier

    @contextlib.contextmanager
    def using(self, **settings: Any) -> Iterator[None]:
        """Change some of the attributes for the length of a block."""
        earlier = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        try:
            yield
        finally:
            vars(self).update(earlier)


state = ThreadState()
