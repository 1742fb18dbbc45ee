"""Each edit in `pairs.py` is the same, or gets its line."""

import pytest

from tests.compare.pairs import PAIRS
from tests.compare.runs import first_difference, shown

QUICK = {"fused-attention", "custom-backward"}
CASES = [
    pytest.param(pair, engine, marks=[pytest.mark.slow] * (pair.name not in QUICK))
    for pair in PAIRS
    for engine in ["bundled", "torch"]
]
BY_NAME = {pair.name: pair for pair in PAIRS}


def check(pair, finding, folder, said):
    page = shown(finding, folder)
    assert "fault of its own" not in said, said
    assert (finding and finding.kind) == pair.kind, page
    if finding is None:
        assert "the same as the recording in the first 3 steps" in said
    else:
        assert finding.cause.path.endswith("new.py"), page
        assert finding.cause.line in pair.lines, page
        assert pair.words in page, page
        assert any(span.in_other_run and span.path.endswith("old.py") for span in finding.spans)


@pytest.mark.parametrize(("pair", "engine"), CASES, ids=str)
def test_pair(pair, engine, tmp_path, capfd):
    finding = first_difference(tmp_path, pair.old, pair.new, engine)
    check(pair, finding, tmp_path, capfd.readouterr().err)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nothing", "fused-attention", "scale", "in-place", "truncated"])
def test_a_recording_from_pytorch_compares_on_the_bundled_engine(name, tmp_path, capfd):
    pair = BY_NAME[name]
    finding = first_difference(tmp_path, pair.old, pair.new, "torch", "bundled")
    check(pair, finding, tmp_path, capfd.readouterr().err)
