"""What the last check found clean, so that an edit costs only the functions that it can affect."""

from .program import EntryPoint, Program
from .values import Class, Function, Imported, Value

_Key = tuple[str, int]  # the text of an entry's outermost definition, and its line in that


class CleanFunctions:
    """The functions that had no conflict. They are keyed by text, so any file can share this."""

    def __init__(self) -> None:
        self._meanings: dict[str, str] = {}
        self._clean: set[_Key] = set()

    def to_read(self, program: Program) -> list[EntryPoint]:
        """The entries that may have a conflict. Call `found_clean` for each that has none."""
        meanings = {name: _meaning(program, value) for name, value in program.names.items()}
        changed = {name for name, _ in meanings.items() ^ self._meanings.items()}
        keys = {entry: _key(program, entry) for entry in program.entries()}
        clean = self._clean.intersection(keys.values())
        if clean:
            affected = _with_their_users(changed, meanings)
            clean = {key for key in clean if not any(name in key[0] for name in affected)}
        self._meanings, self._clean = meanings, clean
        return [entry for entry, key in keys.items() if key not in clean]

    def found_clean(self, program: Program, entry: EntryPoint) -> None:
        self._clean.add(_key(program, entry))


def _meaning(program: Program, value: Value) -> str:
    assert isinstance(value, Class | Function | Imported)
    return value.name if isinstance(value, Imported) else program.text(value.definition)


def _key(program: Program, entry: EntryPoint) -> _Key:
    return program.text(entry.outermost), entry.definition.lineno - entry.outermost.lineno


def _with_their_users(names: set[str], meanings: dict[str, str]) -> set[str]:
    found, pending = set(names), list(names)
    while pending:
        name = pending.pop()
        users = [user for user, text in meanings.items() if user not in found and name in text]
        found.update(users)
        pending += users
    return found
