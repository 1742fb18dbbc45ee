"""Living beside `torch.compile`."""

import functools
from collections.abc import Callable
from typing import Any

from pytest_autograd.engines.pytorch import private
from pytest_autograd.run.patches import Function, Patches, caller, lifted

__tracebackhide__ = True


@functools.cache
def _introduce_originals() -> None:
    """The compiler knows PyTorch's functions by identity, and must not learn our wrappers."""
    with lifted():
        private.fill_compiler_tables()


def watch_compiler(
    patches: Patches,
    runs_eagerly: Callable[[], bool] = lambda: False,
    before_compiling: Callable[[], None] = lambda: None,
) -> None:
    """`runs_eagerly` is asked at each compiled call that could do without the compiler."""

    def deciding(original: Function) -> Function:
        def wrapper(callback: Any) -> Any:
            if callback:
                call = caller()
                if not private.needs_compiler(call) and runs_eagerly():
                    private.excuse_from_compiling(call)
                    return None
                before_compiling()
            return original(callback)

        return wrapper

    def attach() -> None:
        _introduce_originals()
        patches.wrap(private.compile_decision(), deciding)

    patches.when_imported(private.COMPILER, attach, during=lifted)
