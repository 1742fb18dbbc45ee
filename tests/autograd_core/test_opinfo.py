"""The manual's counts of ops that agree with PyTorch on its own OpInfo samples."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Some of their samples ask for `channels_last`.
CASTS = {"cdouble", "cfloat", "double", "float", "half", "to"}
MISSING = {f"native_{kind}_norm" for kind in ("batch", "group", "layer")}
MISSING |= {"nn.functional.linear_cross_entropy"}
# The manual lists the others among the known differences.
SHORTFALLS = {
    "complex128": {*CASTS, "as_strided_scatter"},
    "float64": {*CASTS, *MISSING, "as_strided_scatter", "linalg.svd", "svd"},
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", SHORTFALLS)
def test_the_ops_agree_as_the_manual_says(dtype):
    command = [sys.executable, "-m", "tests.autograd_core.opinfo", dtype]
    report = json.loads(subprocess.check_output(command, cwd=ROOT))
    failures = {name: op["first_failure"] for name, op in report.items() if op["first_failure"]}
    assert {name: why for name, why in failures.items() if name not in SHORTFALLS[dtype]} == {}
    count = f"{len(report) - len(SHORTFALLS[dtype])} of {len(report)}"
    assert f"| `{dtype}` | {count} |" in (ROOT / "docs" / "engine.md").read_text()
