"""Records one program and compares another with it, in this process."""

import runpy

from autograd_diagnosis.output import text
from pytest_autograd import watch
from tests.case_files import on_engine


def run(file, source, engine, **options):
    file.write_text(on_engine(source, engine))
    with watch(keep_going=True, **options) as block:
        runpy.run_path(str(file))
    return block


def first_difference(folder, old, new, engine, new_engine=None):
    """Return the finding, or None."""
    recording = folder / "recording.json"
    run(folder / "old.py", old, engine, record=recording)
    try:
        run(folder / "new.py", new, new_engine or engine, compare=recording)
    except Exception as error:
        if not hasattr(error, "finding"):
            raise
        return error.finding
    return None


def shown(finding, folder):
    return "the same" if finding is None else text.render(finding, folder)
