"""Runs `faults/` under detection. Exits 0 if each fault gets its finding and each fix passes."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

FAULTS = Path(__file__).parent / "faults"
PAGE = Path("build", "demo.html").absolute()


def main() -> int:
    # A file's docstring starts with the kind of its finding.
    expected = {
        (f"{file.name}::test_fault", file.read_text().lstrip('"').partition(":")[0])
        for file in FAULTS.glob("test_*.py")
    }
    pytest = [sys.executable, "-m", "pytest", "-q", "--autograd-anomaly"]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        options = ["-k", "test_fault", "--tb=line", f"--autograd-report={report}"]
        options.append(f"--autograd-html={PAGE}")
        subprocess.run([*pytest, *options], cwd=FAULTS)
        found = {
            (each["test"], each["kind"]) for each in json.loads(report.read_text())["findings"]
        }
    print("\nThe same programs, fixed:", flush=True)
    fixes = subprocess.run([*pytest, "-k", "test_fix"], cwd=FAULTS)
    print("\nWhat a model that trains badly really optimises:", flush=True)
    script = [sys.executable, "-m", "pytest_autograd", "--describe", "describe.py"]
    described = subprocess.run(script, cwd=FAULTS.parent)
    if found != expected or fixes.returncode or described.returncode:
        print(f"\nNot as expected. Missing: {expected - found}; unexpected: {found - expected}")
        return 1
    print(f"\nAll {len(expected)} faults got the expected finding, and all the fixes pass.")
    print(f"To see their graphs and timelines, open {PAGE}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
