import pytest


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    """`watch()` keeps its findings in the working directory."""
    monkeypatch.chdir(tmp_path)
