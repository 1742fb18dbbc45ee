"""Gives an op's warning back to the line that called the op.

Python files a warning under the frame that is running, which is now one of ours. Filters by module
would stop matching, and warnings from different lines would merge. So a filter of ours lets such
a warning through, and it is issued again for the frame that it would have had.
"""

import contextlib
import re
import sys
import warnings
from types import FrameType
from typing import Any

from torch.overrides import handle_torch_function

from autograd_diagnosis.source.user_code import is_our_machinery
from pytest_autograd.engines.pytorch import private
from pytest_autograd.run.patches import Function, Patches, caller

_OUR_MODULES = re.compile(
    r"(autograd_diagnosis\.trace|pytest_autograd\.(engines|run))\.|torch\.overrides$"
)
FILTER: Any = ("always", None, Warning, _OUR_MODULES, 0)


def install(patches: Patches) -> None:
    patches.wrap(private.SHOW_WARNING, _issuing_again)
    patches.callback(_remove_filter)


def put_first(entry: Any) -> None:
    """This is not `filterwarnings`, after which the user's once-only warnings would show again."""
    filters: Any = warnings.filters
    if not filters or filters[0] is not entry:
        filters[:] = [entry, *(each for each in filters if each is not entry)]


def _remove_filter() -> None:
    with contextlib.suppress(ValueError):
        warnings.filters.remove(FILTER)  # type: ignore[attr-defined]


def _issuing_again(show: Function) -> Function:
    def wrapper(message: warnings.WarningMessage) -> None:
        frame = _frame_without_ours(caller(), message)
        if frame is None:
            show(message)
            return
        names = frame.f_globals
        warnings.warn_explicit(
            message.message,
            message.category,
            frame.f_code.co_filename,
            frame.f_lineno,
            module=names.get("__name__", "<string>"),
            registry=names.setdefault("__warningregistry__", {}),
            source=message.source,
        )

    return wrapper


def _frame_without_ours(
    frame: FrameType | None, message: warnings.WarningMessage
) -> FrameType | None:
    """Count the warning's stack level again, leaving out the frames that detection has added."""
    real: list[FrameType] = []
    level, callee, has_passed_ours = None, None, False
    # A warning of ours, or one that we issue again, is already filed under the right frame.
    is_our_warning = frame is not None and is_our_machinery(frame.f_code.co_filename)
    for depth in range(sys.getrecursionlimit()):
        if frame is None or (level is not None and len(real) > level):
            break
        code = frame.f_code
        is_ours = is_our_machinery(code.co_filename)
        has_passed_ours |= is_ours
        # A function in Python hands over to the mode, and is then called a second time.
        is_added = is_ours or (has_passed_ours and handle_torch_function.__code__ in (code, callee))
        if level is None and (code.co_filename, frame.f_lineno) == (
            message.filename,
            message.lineno,
        ):
            if not is_added and (is_our_warning or not has_passed_ours):
                return None
            level = depth
        if not is_added:
            real.append(frame)
        frame, callee = frame.f_back, code
    return None if level is None or not real else real[min(level, len(real) - 1)]
