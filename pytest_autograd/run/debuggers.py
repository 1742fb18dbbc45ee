"""Reaching debugpy and pdb."""

import argparse
import functools
import os
import socket
import stat
import sys
from collections.abc import Callable
from types import ModuleType

HOST = "127.0.0.1"
NO_TERMINAL = (
    "autograd: cannot stop, as pdb has no terminal and no debugpy client is attached; "
    "run in a terminal, or wait for a client with the listen option"
)
_SECONDS_FOR_PIPED_COMMANDS = 1.0


class CannotListenError(Exception):
    """The port for a debugpy client cannot be opened, or debugpy is too old."""


def port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port; give a number from 0 to 65535")
    return int(text)


def wait_for_client(port: int, say: Callable[[str], None]) -> None:
    import debugpy

    if problem := _why_it_cannot_stop(debugpy):
        raise CannotListenError(problem)
    try:
        # Tried first, as debugpy's own error is a page of traceback.
        socket.create_server((HOST, port)).close()
        _, port = debugpy.listen((HOST, port))
    except (OSError, RuntimeError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise CannotListenError(f"cannot listen on {HOST}:{port}: {reason}") from None
    say(
        f"autograd: waiting for a debugpy client on {HOST}:{port}. In VS Code, start this:\n"
        f'{{"name": "attach", "type": "autograd", "request": "attach", '
        f'"connect": {{"host": "{HOST}", "port": {port}}}}}'
    )
    debugpy.wait_for_client()


def stop_in_client(error: BaseException) -> bool:
    """Stop in `error`'s frames until the client continues. False where none is attached."""
    debugpy = sys.modules.get("debugpy")
    if debugpy is None or not debugpy.is_client_connected():
        return False
    if problem := _why_it_cannot_stop(debugpy):
        print(f"autograd: {problem}", file=sys.stderr)
        return False
    debugpy.trigger_exception_handler((type(error), error, error.__traceback__), as_uncaught=False)
    return True


def _why_it_cannot_stop(debugpy: ModuleType) -> str | None:
    if hasattr(debugpy, "trigger_exception_handler"):
        return None
    return (
        f"debugpy {debugpy.__version__} cannot stop at a finding; "
        "install 1.8.23 or newer with `pip install --upgrade debugpy`"
    )


@functools.cache
def can_read_commands() -> bool:
    """Whether stdin is a terminal or has commands waiting. On a silent pipe, pdb would hang."""
    if os.isatty(0):
        return True
    try:
        status = os.fstat(0)
        if stat.S_ISREG(status.st_mode):
            return status.st_size > 0
        import fcntl
        import select
        import termios

        select.select([0], [], [], _SECONDS_FOR_PIPED_COMMANDS)
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except (OSError, ImportError):
        return False
