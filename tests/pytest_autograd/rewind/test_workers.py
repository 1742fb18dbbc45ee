"""A rewind ends no thread and no child process, as the program may be waiting for it."""

import pytest

TRIAL = """
    import multiprocessing, queue, threading
    import torch

    def trial(is_bad):
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(1, 17):
            target = torch.full((8, 1), 0.0 if is_bad and step == 13 else 2.0).log()
            optimizer.zero_grad()
            (model(torch.randn(8, 4)) - target).square().mean().backward()
            optimizer.step()
        return bool(model.weight.isfinite().all())

    def work(results):
        results.put([trial(True)])

    fork = multiprocessing.get_context("fork")
"""
WORKERS = {
    "thread": """
    results = queue.Queue()
    threading.Thread(target=work, args=(results,)).start()
    print(results.get())
    """,
    "child": """
    results = fork.Queue()
    fork.Process(target=work, args=(results,)).start()
    print(results.get())
    """,
    "pool": """
    with fork.Pool(1) as pool:
        print(pool.map(trial, [True, False, False]))
    """,
}


@pytest.mark.parametrize("worker", WORKERS)
def test_a_worker_with_a_bad_step_goes_on_to_its_end(project, worker):
    project.write("train.py", TRIAL + WORKERS[worker])
    run = project.script("--rewind", "train.py")
    assert (run.status, run.causes) == (1, [("nan-forward", 8)]), run.out
    assert ("[False, True, True]" if worker == "pool" else "[False]") in run.out
