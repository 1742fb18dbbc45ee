"""Output for CI, and many processes."""

import json
import re

import pytest
from sarif_pydantic import Sarif

from tests.case_files import CASES
from tests.project import CONFLICT, span


def test_an_annotation_for_each_cause_on_github_only(project):
    project.write("a,b%/test_a.py", CONFLICT + "\n    test_again = test_conflict\n")
    assert "::error" not in project.detect().out
    workspace = str(project.folder.parent)
    out = project.detect(GITHUB_ACTIONS="true", GITHUB_WORKSPACE=workspace).out
    (line,) = [line for line in out.splitlines() if line.startswith("::")]
    assert line.startswith(
        f"::error file={project.folder.name}/a%2Cb%25/test_a.py,line=5,endLine=5,col=5,"
        "endColumn=11,title=inplace-conflict::`y` was overwritten after exp saved it"
    )
    assert line.endswith("%0Ahelp: write `y = y + 1`")


def test_sarif_as_another_reader_sees_it(project):
    project.write("my tests/test_é.py", CONFLICT.replace("y += 1", "y += len({1})"))
    project.pytest("--autograd-sarif=out/findings.sarif")
    sarif = Sarif.model_validate_json((project.folder / "out/findings.sarif").read_text())
    (run,) = sarif.runs
    (result,) = run.results
    assert (sarif.version, result.rule_id) == ("2.1.0", "inplace-conflict")
    assert result.rule_id in [rule.id for rule in run.tool.driver.rules]
    place = result.locations[0].physical_location
    assert place.artifact_location.uri == "my%20tests/test_%C3%A9.py"
    assert (place.region.start_line, place.region.start_column) == (5, 5)
    assert "len({{1}})" in result.message.text


def test_sarif_has_what_github_asks_for(project):
    (project.folder / ".git").mkdir()
    project.write("service/pytest.ini", "[pytest]")
    project.write("service/test_a.py", CONFLICT)
    project.pytest("service", "--autograd-sarif=findings.sarif")
    (run,) = json.loads((project.folder / "findings.sarif").read_text())["runs"]
    (result,) = run["results"]
    place = result["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "service/test_a.py"
    links = re.findall(r"\[(service/test_a.py:\d+), .*?\]\((\d+)\)", result["message"]["text"])
    assert links == [("service/test_a.py:4", "1"), ("service/test_a.py:6", "2")]
    related = result["relatedLocations"]
    lines = {each["id"]: each["physicalLocation"]["region"]["startLine"] for each in related}
    assert lines == {1: 4, 2: 6}
    for rule in run["tool"]["driver"]["rules"]:
        assert rule["fullDescription"]["text"] and rule["help"]["text"]


def test_xdist_gives_what_a_serial_run_gives(project):
    for case in CASES[::4]:
        if not case.torch_only:
            seeded = case.source("bundled") + "\ndef setup_function():\n    torch.manual_seed(0)\n"
            project.write(f"{case.name}.py", seeded)

    def results(*options):
        run = project.detect("--autograd-sarif=s.json", "--autograd-log-inplace", *options)
        summary = re.search(r"(?s)autograd: in-place writes(.*)short test summary", run.out)[1]
        sarif = json.loads((project.folder / "s.json").read_text())
        return run.outcomes, run.findings, summary, sarif, project.cached()

    parallel = results("-p", "xdist", "-n2")
    assert len(parallel[1]) > 8
    assert parallel == results()


def test_the_marker_alone_works_under_xdist(project):
    marked = "\n    import pytest\n    pytestmark = pytest.mark.autograd_anomaly\n"
    project.write("test_a.py", CONFLICT + marked)
    assert "test_a.py:5: inplace-conflict" in project.pytest("-p", "xdist", "-n1").out
    assert project.cached() == {"test_a.py::test_conflict": ["inplace-conflict"]}


DDP = """
    import sys
    import torch
    import torch.distributed as dist
    from torch import nn

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if sys.argv[1] == "nan":
        for step in range(3):
            out = model(torch.randn(4, 2))
            scale = 0.0 if (rank, step) == (1, 1) else 1.0
            loss = (out * scale).pow(2).sum().sqrt()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            logged = loss.detach().clone()
            dist.all_reduce(logged)
            logged /= 2
    else:
        norm = model.module[1].eval()
        first = model(torch.randn(4, 2))
        norm.running_var = norm.running_var + 1 if rank == 0 else norm.running_var
        second = model(torch.randn(4, 2))
        (first * second).sum().backward()
"""


SHARDED = """
    import torch
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    model = fully_shard(torch.nn.Linear(4, 2), mesh=dist.init_device_mesh("cpu", (2,)))
    (model(torch.randn(5, 4)).square() * dist.get_rank()).sqrt().mean().backward()
"""


def torchrun(project, *arguments, source=DDP):
    project.write("train.py", source, "torch")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    ours = ["-m", "pytest_autograd", "--report=report.json"]
    return project.python(*launcher, *ours, *arguments, GLOO_SOCKET_IFNAME="lo")


@pytest.mark.slow
def test_a_nan_is_blamed_on_its_own_rank_only(project):
    run = torchrun(project, "--keep-going", "train.py", "nan")
    assert run.status != 0
    assert run.causes == [("nan-gradient", 14)]
    assert (run.findings[0]["rank"], run.findings[0]["backward_number"]) == (1, 2)
    assert "this is rank 1 of 2" in run.out
    assert project.cached() == {"train.py (rank 1)": ["nan-gradient"]}


@pytest.mark.slow
def test_a_sharded_gradient_is_blamed_although_it_is_sent_on(project):
    run = torchrun(project, "train.py", source=SHARDED)
    assert (run.causes, run.findings[0]["rank"]) == ([("nan-gradient", 7)], 0)


@pytest.mark.slow
def test_the_buffer_broadcast_is_a_writer(project):
    run = torchrun(project, "train.py", "twice")
    assert (run.causes, run.findings[0]["rank"]) == ([("silent-write", 25)], 1)
    assert span(run.findings[0], "forward")["line"] == 23
    assert "DistributedDataParallel's broadcast" in run.findings[0]["message"]
    assert "broadcast_buffers=False" in run.findings[0]["help"]
