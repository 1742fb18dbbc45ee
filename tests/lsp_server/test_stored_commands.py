"""A script's arguments and folder, as the cache keeps them."""

import json

import pytest

from autograd_diagnosis.output.cache import Cache, Command
from autograd_diagnosis.output.report import ReportError
from tests.lsp_server.editor import conflict


@pytest.mark.parametrize("command", [None, Command(("train.py", "--lr", "3"), False, "/project")])
def test_a_command_is_read_as_it_was_stored(tmp_path, command):
    cache = Cache(tmp_path)
    cache.store("train.py", [conflict(tmp_path, test=None)], command)
    assert [entry.command for entry in cache.entries()] == [command]


@pytest.mark.parametrize(
    "damage",
    [
        {"program": []},
        {"program": "train.py"},
        {"program": ["train.py", 3]},
        {"program": ["train\0.py"]},
        {"is_module": 1},
        {"folder": None},
    ],
)
def test_a_malformed_command_is_refused(tmp_path, damage):
    cache = Cache(tmp_path)
    cache.store("train.py", [conflict(tmp_path, test=None)], Command(("train.py",), False, "/"))
    (file,) = cache.files()
    data = json.loads(file.read_text())
    data["command"] |= damage
    file.write_text(json.dumps(data))
    with pytest.raises(ReportError, match=r"at `\$.command"):
        cache.read(file)
