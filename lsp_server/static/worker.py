"""The static check in its own process: in a thread, `ast.parse` would hold up every request."""

import asyncio
import contextlib
import gc
import pickle
import struct
import sys

from autograd_diagnosis.model.finding import Finding

from ..files import TooBig, Unreadable
from .check import check_source
from .memory import CleanFunctions

MAX_SECONDS = 20
_LENGTH = struct.Struct("!Q")


class Worker:
    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None

    async def check(self, text: str, path: str) -> list[Finding]:
        """Raises as `check_source` does. One call at a time."""
        try:
            async with asyncio.timeout(MAX_SECONDS):
                answer = await self._ask(text, path)
        except TimeoutError:
            await self.stop()
            raise TooBig(f"it took more than {MAX_SECONDS} seconds") from None
        except (asyncio.IncompleteReadError, OSError):
            await self.stop()
            raise TooBig("the process that checks it ended") from None
        if isinstance(answer, Unreadable):
            raise answer
        return answer

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _ask(self, text: str, path: str) -> list[Finding] | Unreadable:
        if self._process is None or self._process.returncode is not None:
            # -P: no module of the workspace may stand in for one of ours.
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
            )
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        requests.write(pickle.dumps((text, path)))
        await requests.drain()
        (length,) = _LENGTH.unpack(await answers.readexactly(_LENGTH.size))
        answer: list[Finding] | Unreadable = pickle.loads(await answers.readexactly(length))
        return answer


def _serve() -> None:
    gc.disable()  # garbage is collected after each answer, when no one waits
    gc.freeze()
    memory = CleanFunctions()
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            text, path = pickle.load(sys.stdin.buffer)
            try:
                answer = pickle.dumps(check_source(text, path, memory))
            except Unreadable as reason:
                answer = pickle.dumps(reason)
            sys.stdout.buffer.write(_LENGTH.pack(len(answer)) + answer)
            sys.stdout.buffer.flush()
            gc.collect()


if __name__ == "__main__":
    _serve()
