"""Prints how often a training step waits for a stand-in GPU. It needs g++."""

from tests.project import Project
from tests.slow import devices

GOALS = {"--autograd-replay": 3, "--autograd-anomaly": 60}


def test_syncs(tmp_path):
    project, library = Project(tmp_path), devices.build("fakegpu", tmp_path)
    print("\n\n| option | model | waits in steps 6 to 8 | goal |\n|---|---|---|---|")
    for option, goal in GOALS.items():
        for model, counts in devices.count_syncs(project, library, option).items():
            print(f"| {option} | {model} | {', '.join(map(str, counts))} | {goal} |")
