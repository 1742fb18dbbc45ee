"""The real launchers and trainers, on two gloo ranks. Rank 1 makes a NaN in its third step."""

import socket

import pytest

MODEL = """
    import os
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.calls = torch.nn.Linear(4, 1), 0

        def forward(self, x):
            self.calls += 1
            if (os.environ.get("RANK"), self.calls) == (os.environ["BAD_RANK"], 3):
                x = (-x.abs()).log()
            return {"loss": self.layer(x).square().mean()}

    data = [{"x": row} for row in torch.randn(32, 4)]
"""
PLAIN = """
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in torch.utils.data.DataLoader(data, 8):
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
    torch.distributed.destroy_process_group()
"""
ACCELERATE = """
    import accelerate
    accelerator, model = accelerate.Accelerator(cpu=True), Model()
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), torch.utils.data.DataLoader(data, 4)
    )
    for batch in loader:
        optimizer.zero_grad()
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
"""
LIGHTNING = """
    import lightning as L

    class Task(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer = L.Trainer(max_epochs=1, devices=2, strategy="ddp", accelerator="cpu", **options)
    trainer.fit(Task(), torch.utils.data.DataLoader(data, 4))
"""
TRAINER = """
    from transformers import Trainer, TrainingArguments
    arguments = TrainingArguments(
        "out", per_device_train_batch_size=4, num_train_epochs=1, use_cpu=True,
        ddp_backend="gloo", save_strategy="no", report_to=[],
    )
    Trainer(Model(), arguments, train_dataset=data).train()
"""
TORCHRUN = "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
# `--multi_gpu` is how accelerate starts several processes without MPI. They use the CPU.
LAUNCH = (
    "accelerate launch --multi_gpu --num_processes 2 "
    "--main_process_ip 127.0.0.1 --main_process_port {port}"
)


def launch(project, launcher, loop, bad_rank):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    project.write("train.py", MODEL + loop, "torch")
    return project.script(
        *launcher.format(port=port).split(),
        "train.py",
        BAD_RANK=bad_rank,
        GLOO_SOCKET_IFNAME="lo",
        HF_HOME=str(project.folder),
        HF_HUB_OFFLINE="1",
    )


@pytest.mark.parametrize(
    ("launcher", "loop"),
    [(TORCHRUN, PLAIN), (LAUNCH, ACCELERATE), (TORCHRUN, LIGHTNING), (TORCHRUN, TRAINER)],
    ids=["torchrun", "accelerate", "lightning", "trainer"],
)
def test_the_rank_that_made_the_nan_is_named(project, launcher, loop):
    run = launch(project, launcher, loop, bad_rank="1")
    assert (run.status, run.causes) == (1, [("nan-forward", 12)]), run.out
    assert run.findings[0]["rank"] == 1
    assert project.cached() == {"train.py (rank 1)": ["nan-forward"]}


def test_each_rank_of_a_healthy_run_says_what_it_watched(project):
    run = launch(project, TORCHRUN, PLAIN, bad_rank="none")
    assert (run.status, run.causes) == (0, []), run.out
    assert all(f"rank {rank}: no findings in 4 backward passes" in run.out for rank in (0, 1))


def test_accelerate_launches_a_single_process(project):
    run = launch(project, "accelerate launch --cpu --num_processes 1", ACCELERATE, bad_rank="none")
    assert run.status == 0 and "no findings in 8 backward passes" in run.out, run.out
