"""`autograd-run torchrun ...`: has the launcher start `autograd-run` as each of its ranks."""

import os
import shutil
import sysconfig
from collections.abc import Sequence

_LAUNCHERS = ("torchrun", "accelerate")
_MODULE_FLAGS = ("-m", "--module")
# With these, a launcher does not start the program as `python PROGRAM`.
_UNSUPPORTED_FLAGS = ("--no-python", "--run-path")


def launcher_command(program: Sequence[str], options: Sequence[str]) -> list[str] | None:
    """Return None where `program` is no launcher. Raises ValueError for one that cannot work.

    `torchrun ARG... train.py` becomes `torchrun ARG... -m pytest_autograd OPTION... train.py`.
    """
    name = os.path.basename(program[0])
    if name not in _LAUNCHERS:
        return None
    # Our own environment comes first, whether or not it is activated.
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    launcher = shutil.which(program[0], path=folders)
    if launcher is None:
        return None
    words = list(program[1:])
    start = next((i for i, word in enumerate(words) if _starts_program(word)), None)
    if start is None:
        raise ValueError(f"give {name} a script that exists and ends in .py, or -m and a module")
    for word in words[:start]:
        if word.replace("_", "-") in _UNSUPPORTED_FLAGS:
            raise ValueError(f"cannot watch the ranks of {name} {word}")
    if words[start] in _MODULE_FLAGS:
        if "".join(words[start + 1 : start + 2])[:1] in ("", "-"):
            raise ValueError(f"put the name of the module straight after {words[start]}")
        words[start] = "-m"
    return [launcher, *words[:start], "-m", "pytest_autograd", *options, *words[start:]]


def _starts_program(word: str) -> bool:
    return word in _MODULE_FLAGS or (word.endswith(".py") and os.path.isfile(word))
