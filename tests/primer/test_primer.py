"""Healthy models from public packages get the findings in `findings.txt`, and no others."""

import json
import shutil
from pathlib import Path

import pytest

from tests.project import Project, span

HERE = Path(__file__).parent
# The terms that train, with their least and greatest weight, as the libraries' source gives them.
TERMS = {
    # -(advantage * log_prob).mean() + vf_coef * value_loss - ent_coef * entropy.mean()
    "test_a2c": [(-1, -1), (0.5, 0.5), (0, 0)],
    "test_ppo": [(-1, -1), (0.5, 0.5), (-0.01, -0.01)],
    # The temperature's loss, half of each critic's, and the actor's.
    "test_sac": [(-1, -1), (0.5, 0.5), (1, 1)],
    # Lightning divides by accumulate_grad_batches, even in an epoch's short last step.
    "test_lightning_accumulates": [(0.5, 0.5), (0.005, 0.005)],
    "test_dpo_with_lora": [(1, 1)],
    # -logsigmoid(margin).mean() + center_rewards_coefficient * (chosen + rejected)².mean()
    "test_reward_model": [(-1, -1), (0.01, 0.01)],
    # The balance is router_aux_loss_coef * num_experts * a sum.
    "test_mixtral": [(1, 1), (0.004, 0.004)],
    # bbox_loss_coefficient (5) and giou_loss_coefficient (2) are divided by the 8 boxes.
    "test_detr": [(1, 1), (0.625, 0.625), (0.25, 0.25)],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("primer"))
    shutil.copytree(HERE / "programs", project.folder, dirs_exist_ok=True)
    options = ["--autograd-describe", "--autograd-probe", "--tb=short"]
    options += ["-p", "xdist.plugin", "-n2", "--dist=loadfile"]
    done = project.detect(*options, HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    summaries = json.loads((project.folder / "report.json").read_text())["runs"]
    done.runs = {each["owner"].partition("::")[2]: each for each in summaries}
    return done


def trained_terms(run, name):
    return [each for each in run.runs[name]["terms"] if each["weight"]]


def test_every_model_trains_under_the_trace(run):
    assert set(run.outcomes.values()) == {"pass"} and "AutogradWarning" not in run.out, run.out
    assert len(run.runs) == len(run.outcomes) >= 30
    assert [name for name, each in run.runs.items() if each["traced_steps"] < 20] == []
    assert [name for name in run.runs if not trained_terms(run, name)] == []


def test_the_findings_are_the_listed_ones(run):
    lines = (HERE / "findings.txt").read_text().splitlines()
    found = [
        "{test}: {kind} at {path}:{line}".format_map(each | span(each, "cause"))
        for each in run.findings
    ]
    assert sorted(found) == sorted(x for x in lines if x and not x.startswith("#")), run.out


@pytest.mark.parametrize("name", TERMS)
def test_the_weights_are_those_of_the_source(run, name):
    weights = sorted(tuple(each["weight"]) for each in trained_terms(run, name))
    assert weights == [pytest.approx(each) for each in sorted(TERMS[name])]


@pytest.mark.parametrize("name", ["test_trainer_accumulates_padded_text", "test_sft_with_lora"])
def test_a_sum_is_divided_by_the_tokens_of_both_passes(run, name):
    (term,) = trained_terms(run, name)
    fewest, most = term["count"]
    assert fewest < most
    for weight in term["weight"]:
        assert 1 / weight == pytest.approx(round(1 / weight))
        assert 2 * fewest <= round(1 / weight) <= 2 * most
    assert "20 steps of AdamW, 2 backward passes a step" in run.runs[name]["description"][0]
