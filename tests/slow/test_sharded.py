"""FSDP, tensor parallelism and DistributedDataParallel, on gloo ranks of this machine.

Starting ranks is slow, so one launch runs all the scenarios of `sharded_scenarios.py`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SHARDED = ("fsdp", "tp", "both")
EVERY_WAY = (*SHARDED, "fsdp1", "fsdp1-orig")
PROGRAMS = ("llama", "sequence", "meta", "local-sgd")
LEVELS = ("", "/from-step")


def scenarios(*rows):
    return {f"{way}/{fault}": kind for fault, kind, ways in rows for way in ways}


# Rank 1 alone makes these, in step 3.
NANS = scenarios(
    ("division", "nan-forward", (*EVERY_WAY, "compiled-tp", "compiled-fsdp")),
    ("sqrt", "nan-gradient", (*EVERY_WAY, "ddp")),
    ("checkpoint", "nan-gradient", SHARDED),
    ("other-shard", "nan-gradient", EVERY_WAY),
    ("accumulated", "nan-gradient", ("fsdp", "mixed", "both", "hybrid")),
    ("loaded", "nan-forward", ("fsdp", "ddp")),
)
ERRORS = scenarios(
    ("adam", "nan-forward", (*SHARDED, "fsdp1")),
    ("overwrite", "inplace-conflict", EVERY_WAY),
    ("twice", "freed-graph", EVERY_WAY),
)
WARNINGS = scenarios(
    ("detach", "no-gradient", SHARDED),
    ("round", "no-gradient", SHARDED),
    ("stale", "stale-gradient", EVERY_WAY),
    ("cleared", "lost-gradient", EVERY_WAY),
    ("tiny-rate", "lost-update", EVERY_WAY),
    ("freeze", "failed-freeze", (*SHARDED, "fsdp1-orig")),
    ("optimizer-first", "untrained-parameter", (*SHARDED, "fsdp1")),
    ("sync-off", "unsynced-gradient", ("fsdp", "mixed", "both")),
    ("cast", "unsynced-gradient", ("ddp",)),
    ("some-steps", "unsynced-gradient", ("ddp",)),
    ("no-sync", "unsynced-gradient", ("ddp",)),
)
# Under a rewind these strike in step 13, which is not traced. Every rank's gradients show them.
LATE_NANS = scenarios(
    ("division", "nan-forward", ("fsdp", "fsdp1", "ddp", "hybrid")),
    ("sqrt", "nan-gradient", ("fsdp", "fsdp1", "fsdp1-orig", "ddp")),
    ("checkpoint", "nan-gradient", ("fsdp",)),
    ("loaded", "nan-forward", ("fsdp", "ddp")),
    ("same-division", "nan-forward", ("tp", "both")),
    ("same-sqrt", "nan-gradient", ("tp", "both")),
)
UNSEEN_BY_SOME_RANKS = ["tp/division", "fsdp/other-shard"]
LATE_SKIPS = ["fsdp/all-skipped", "ddp/all-skipped"]
REWOUND_WARNINGS = [name for name in WARNINGS if name.startswith(("fsdp/", "tp/", "ddp/"))]
REWOUND_HEALTHY = [
    *(f"{way}/healthy" for way in (*SHARDED, "fsdp1", "ddp", "llama", "sequence", "meta")),
    "fsdp/all-repaired",
]
HEALTHY = [
    *(f"{way}/healthy" for way in (*EVERY_WAY, "mixed", "hybrid", "ddp", *PROGRAMS)),
    *(f"{way}/repaired" for way in ("fsdp", "fsdp1", "fsdp1-orig")),
    "fsdp/moved",
    "ddp/penalty",
    "dtensor/max",
]
OTHERS = [
    "fsdp/clipped",
    "fsdp/unclipped",
    "fsdp/skipped",
    "fsdp1-orig/detach",
    "dtensor/log",
    "dtensor/sum",
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """For each scenario, what each rank gave. FSDP with tensor parallelism takes four ranks."""
    names = [name + level for name in HEALTHY for level in ("/plain", *LEVELS)]
    compared = [*REWOUND_HEALTHY, *LATE_NANS, *LATE_SKIPS]
    names += [name + level for name in compared for level in ("/long", "/rewind")]
    names += [f"{name}/rewind" for name in (*REWOUND_WARNINGS, *UNSEEN_BY_SOME_RANKS)]
    names += [*NANS, *WARNINGS, *OTHERS, *ERRORS]
    found = {}
    for size in (2, 4):
        folder = tmp_path_factory.mktemp("ranks")
        chosen = [name for name in names if name.startswith(("both", "hybrid")) == (size == 4)]
        script = Path(__file__).with_name("sharded_scenarios.py")
        command = [sys.executable, script, folder, str(size), *chosen]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        subprocess.run(command, cwd=folder, env=environment, check=True, timeout=400)
        ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(size)]
        found |= {name: [rank[name] for rank in ranks] for name in chosen}
    for name, ranks in found.items():
        assert not any("fault of its own" in rank["printed"] for rank in ranks), (name, ranks)
    return found


def causes(rank, name):
    """Return the severity and kind of each finding, and whether it is on the scenario's line."""
    marks = {name, name.split("/")[1].removeprefix("same-")}
    return [(x["severity"], x["kind"], not marks.isdisjoint(x["marks"])) for x in rank["findings"]]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_is_unchanged_and_has_no_finding(results, name, level):
    for plain, watched in zip(results[f"{name}/plain"], results[name + level], strict=True):
        assert watched["findings"] == []
        assert watched["weights"] == plain["weights"]
        assert watched["collectives"] == plain["collectives"]


@pytest.mark.parametrize("name", REWOUND_HEALTHY)
def test_a_rewind_leaves_a_healthy_run_unchanged(results, name):
    for plain, watched in zip(results[f"{name}/long"], results[f"{name}/rewind"], strict=True):
        assert watched["findings"] == []
        assert watched["weights"] == plain["weights"]
        assert watched["collectives"] == plain["collectives"]


@pytest.mark.parametrize("name", [*LATE_NANS, *LATE_SKIPS])
def test_the_ranks_run_a_bad_step_again_and_change_nothing(results, name):
    ranks = results[f"{name}/rewind"]
    expected = ("error", LATE_NANS[name]) if name in LATE_NANS else ("warning", "nan-gradient")
    for number, (plain, rank) in enumerate(zip(results[f"{name}/long"], ranks, strict=True)):
        has_made_it = number == 1 or "same" in name
        assert causes(rank, name) == [(*expected, True)] * has_made_it
        assert all(each["step"] == 13 for each in rank["findings"])
        assert rank["weights"] == plain["weights"]


@pytest.mark.parametrize("name", UNSEEN_BY_SOME_RANKS)
def test_a_step_that_some_ranks_find_healthy_is_not_run_again(results, name):
    (finding,) = [each for rank in results[f"{name}/rewind"] for each in rank["findings"]]
    assert finding["severity"] == "error" and "`autograd-run --from-step 13`" in finding["text"]
    assert "could not be run again without the other ranks" in finding["text"]


@pytest.mark.parametrize("name", [*NANS, "dtensor/log"])
def test_a_nan_is_reported_by_the_rank_that_made_it(results, name):
    ranks = results[name]
    assert causes(ranks[1], name) == [("error", NANS.get(name, "nan-forward"), True)]
    assert ranks[1]["findings"][0]["step"] == (3 if name in NANS else 1)
    assert sum(len(rank["findings"]) for rank in ranks) == 1


def test_a_sum_that_overflows_between_the_ranks_is_reported_once(results):
    found = [cause for rank in results["dtensor/sum"] for cause in causes(rank, "dtensor/sum")]
    assert found == [("error", "nan-forward", True)]


def test_a_nan_whose_step_is_skipped_is_a_warning(results):
    found = [causes(rank, "fsdp/skipped") for rank in results["fsdp/skipped"]]
    assert found == [[], [("warning", "nan-gradient", True)]]


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_of_every_rank(results, name):
    for rank in results[name]:
        assert causes(rank, name) == [("error", ERRORS[name], True)]


@pytest.mark.parametrize(
    ("name", "level"), [*((x, "") for x in WARNINGS), *((x, "/rewind") for x in REWOUND_WARNINGS)]
)
def test_every_rank_has_the_warning_and_one_prints_it(results, name, level):
    for rank in results[name + level]:
        assert causes(rank, name) == [("warning", WARNINGS[name], True)]
    assert sum(rank["printed"].count("warning[") for rank in results[name + level]) == 1


@pytest.mark.parametrize("way", SHARDED)
def test_a_sharded_parameter_has_the_name_that_the_model_gave_it(results, way):
    assert "`body.2.weight`" in results[f"{way}/sqrt"][1]["findings"][0]["text"]
    assert "`body.0.weight` and 3 more" in results[f"{way}/detach"][0]["findings"][0]["text"]


def test_a_step_has_its_gradient_norm_from_before_the_clip(results):
    for clipped, unclipped in zip(results["fsdp/clipped"], results["fsdp/unclipped"], strict=True):
        assert unclipped["first_step"]["norm"][0] > 0.05
        assert clipped["first_step"]["norm"] == pytest.approx(unclipped["first_step"]["norm"], 1e-3)


def test_a_step_has_a_loss_that_is_a_dtensor(results):
    assert 1 < results["sequence/healthy"][0]["first_step"]["loss"][0] < 3  # Near log(6).


def test_the_run_says_what_flat_parameters_hide(results):
    assert "joins weights into flat parameters" in results["fsdp1-orig/detach"][0]["printed"]
