"""Runs scenarios on several gloo ranks, each in its own `watch()` block, and writes what they gave.

Usage: python sharded_scenarios.py FOLDER RANKS [NAME ...]
A comment names the scenarios whose finding belongs on its line.
"""

import contextlib
import dataclasses
import functools
import importlib
import io
import json
import os
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.utils.checkpoint import checkpoint

import pytest_autograd

STEPS = 5
LATE = 10  # Under rewind, so many more steps come first, as those are traced.


@functools.cache
def mesh(*names):
    shape = (2, 2) if len(names) == 2 else (dist.get_world_size(),)
    return dist.init_device_mesh("cpu", shape, mesh_dim_names=names)


class Net(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        self.scale = nn.Parameter(torch.ones(4))
        self.head = nn.Linear(4, 1)  # Only one rank has a part of this.

    def forward(self, x, is_bad):
        if self.fault == "checkpoint":
            hidden = checkpoint(self.body, x.requires_grad_(), use_reentrant=True)
        else:
            hidden = self.body(x)  # loaded
        if self.fault == "detach":
            hidden = hidden.detach()  # detach
        if self.fault == "round":
            hidden = hidden.round()  # round
        if self.fault in ("sqrt", "checkpoint", "all-skipped", "all-repaired"):
            hidden = (hidden.square() * (not is_bad)).sqrt()  # sqrt checkpoint all-skipped
        if self.fault == "overwrite":
            hidden = hidden.exp()
            hidden += 1  # overwrite
        output = self.head(hidden) * self.scale.mean()
        if self.fault in ("other-shard", "accumulated", "repaired", "skipped"):
            first = self.scale[0] * (not is_bad)
            output = output + first.sqrt()  # other-shard accumulated skipped
        return output


def parallelize(model, way):
    if way in ("tp", "both"):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        tp = mesh("tp") if way == "tp" else mesh("dp", "tp")["tp"]
        parallelize_module(model.body, tp, plan)  # tp/optimizer-first
    if way == "hybrid":
        fully_shard(model, mesh=mesh("replicas", "dp"))
    if way in ("fsdp", "mixed", "both"):
        policy = MixedPrecisionPolicy(*[torch.bfloat16, torch.float32] * (way == "mixed"))
        dp = mesh("dp", "tp")["dp"] if way == "both" else mesh("dp")
        for each in (model.body, model):
            fully_shard(each, mesh=dp, mp_policy=policy)  # optimizer-first
    if way.startswith("fsdp1"):
        options = {"device_id": torch.device("cpu"), "use_orig_params": way == "fsdp1-orig"}
        return FullyShardedDataParallel(model, **options)  # fsdp1/optimizer-first
    return nn.parallel.DistributedDataParallel(model) if way == "ddp" else model


def train(way, fault, late):
    """Train with one fault. Those that strike once do so in step `late + 3`, on rank 1.

    With "same-" before its name, it strikes on all ranks, as where they share a batch.
    """
    is_hit = fault.startswith("same-") or dist.get_rank() == 1
    fault = fault.removeprefix("same-")
    model = Net(fault)
    if fault == "freeze":
        model.body.requires_grad = False  # freeze
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    model = parallelize(model, way.removeprefix("compiled-"))
    if way.startswith("compiled"):
        torch.compiler.reset()
        model.compile(backend="aot_eager")
    if fault != "optimizer-first":
        eps = 0 if fault == "adam" else 1e-8
        rate = 1e-12 if fault == "tiny-rate" else 1e-3
        optimizer = torch.optim.AdamW(model.parameters(), rate, eps=eps, foreach=False)
    if fault == "sync-off":
        model.set_requires_gradient_sync(False)  # sync-off
    if fault == "cast":
        model.double().float()  # cast
    for step in range(1, late + STEPS + 1 + 2 * (fault == "some-steps")):
        is_bad = step == late + 3 and is_hit
        x = torch.randn(6, 4)
        x[:, 0] *= fault != "adam"
        if fault == "loaded" and is_bad:
            x = torch.Tensor([[float("nan")] * 4] * 6)
        if fault in ("healthy", "accumulated") and hasattr(model, "set_requires_gradient_sync"):
            model.set_requires_gradient_sync(False)
            model(x, is_bad).square().mean().backward()
            model.set_requires_gradient_sync(True)
            is_bad = False
        forward = model.module if fault == "some-steps" and step % 2 else model
        with model.no_sync() if fault == "no-sync" else contextlib.nullcontext():
            output = forward(x, is_bad)  # some-steps no-sync
        tokens = torch.tensor(0.0 if fault == "division" and is_bad else 6.0)
        loss = output.square().sum() / tokens  # division
        loss.backward()  # twice
        if fault == "twice":
            loss.backward()
        for weight in model.parameters() if fault.endswith("repaired") else ():
            if weight.grad is not None:
                weight.grad.nan_to_num_(0, 0, 0)
        if fault == "penalty":
            sum(weight.square().sum() for weight in model.parameters()).backward()
        if fault == "clipped" or (fault == "healthy" and way in ("fsdp", "mixed")):
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        if fault == "cleared":
            optimizer.zero_grad()  # cleared
        if not (fault.endswith("skipped") and step == late + 3):
            optimizer.step()  # stale adam tiny-rate
        if fault != "stale":
            optimizer.zero_grad()
        if fault == "moved":
            model.to("cpu")  # PyTorch swaps each DTensor for a new one.
    return model


def llama(_way, _fault, late):
    """Train a small Llama with accumulation, clipping and activation checkpoints."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=33, num_hidden_layers=2, tie_word_embeddings=True, **sizes)
    model = LlamaForCausalLM(config)
    model.gradient_checkpointing_enable()
    for each in (*model.model.layers, model):
        fully_shard(each, mesh=mesh("dp"))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    torch.manual_seed(dist.get_rank())
    for _ in range(late + STEPS):
        for is_last in (False, True):
            model.set_requires_gradient_sync(is_last)
            tokens = torch.randint(33, (2, 8))
            model(tokens, labels=tokens, use_cache=False).loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
    return model


def sequence_parallel(_way, _fault, late):
    """Gradients of the norm are `Partial`, and the loss is a DTensor."""
    tp = mesh("tp")
    model = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 6))
    plan = {
        "0": SequenceParallel(sequence_dim=0),
        "1": ColwiseParallel(input_layouts=Shard(0), use_local_output=False),
        "3": ColwiseParallel(input_layouts=Shard(1), use_local_output=False),
    }
    parallelize_module(model, tp, plan)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    for _ in range(late + STEPS):
        with loss_parallel():
            nn.functional.cross_entropy(model(torch.randn(3, 4)), torch.arange(6)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    return model


def from_meta(*_):
    """Build on the meta device, evaluate between steps, and step after every pass."""
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(5, 3), nn.Tanh(), nn.Linear(3, 1))
    for each in (model[0], model):
        fully_shard(each, mesh=mesh("dp"))
    model.to_empty(device="cpu")
    for weight in model.parameters():
        nn.init.constant_(weight, 0.1)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for step in range(1, 15):
        model.set_requires_gradient_sync(step % 5 == 0)
        model(torch.randn(2, 5)).square().mean().backward()
        optimizer.step()
        model.zero_grad()
        with torch.no_grad():
            model(torch.randn(2, 5))
        model.reshard()
    model.load_state_dict(model.state_dict())
    return model


def local_sgd(*_):
    """The ranks step on their own, and now and then average their weights by hand."""
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(1, 10):
        with model.no_sync():
            model(torch.randn(2, 4)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        for weight in model.parameters() if step == 5 else ():
            dist.all_reduce(weight.data.div_(2))
    return model


def dtensors(_way, fault, _late):
    """Compute on DTensors themselves, whose ops run collectives inside."""
    rank, tp = dist.get_rank(), mesh("tp")
    weight = nn.Parameter(DTensor.from_local(torch.ones(2), tp, [Shard(0)]))
    optimizer = torch.optim.SGD([weight], 0.1)
    values = {"log": [1.0, 1.0 - 2 * rank], "sum": [3e38, 0.0]}.get(fault, [1.0, 2.0])
    data = DTensor.from_local(torch.tensor(values), tp, [Shard(0)])
    if fault == "max":
        peaks = DTensor.from_local(torch.tensor(1.0 * rank).log(), tp, [Partial("max")])
        data = data * peaks.exp()
    if fault == "log":
        data = data.log()  # log
    total = (weight * data).sum()
    loss = total.square()  # sum
    loss.backward()
    optimizer.step()


PROGRAMS = {
    "dtensor": dtensors,
    "llama": llama,
    "sequence": sequence_parallel,
    "meta": from_meta,
    "local-sgd": local_sgd,
}


def local_weights(model):
    parts = [x.to_local() if isinstance(x, DTensor) else x for x in model.parameters()]
    return torch.cat([each.detach().flatten() for each in parts]).tolist()


def count_collectives():
    groups = dist.distributed_c10d._world.pg_map
    return sum(group._get_sequence_number_for_group() for group in groups)


def run(name):
    way, fault, *level = name.split("/")
    program = PROGRAMS.get(way, train)
    torch.manual_seed(0)
    block = pytest_autograd.watch(keep_going=True, rewind=level == ["rewind"])
    if level == ["from-step"]:  # Only the command line has this option.
        block._settings = dataclasses.replace(block._settings, from_backward=3)
    is_plain = level in (["plain"], ["long"])
    context = contextlib.nullcontext() if is_plain else block
    printed, result, before = io.StringIO(), {}, count_collectives()
    model = None
    try:
        with contextlib.redirect_stderr(printed), context:
            model = program(way, fault, LATE if level in (["rewind"], ["long"]) else 0)
    except pytest_autograd.AutogradError:
        pass
    except Exception:
        result["error"] = traceback.format_exc()
    result["weights"] = model and repr(local_weights(model))
    result["collectives"] = count_collectives() - before
    result["printed"] = printed.getvalue()
    timelines = [] if is_plain else block._runner.collector.history.timelines
    samples = [sample for timeline in timelines for sample in timeline.recent]
    result["first_step"] = samples and {"loss": samples[0].loss, "norm": samples[0].norm}
    result["findings"] = [
        {
            "kind": str(each.kind),
            "severity": str(each.severity),
            "marks": each.cause.source[0].partition("  # ")[2].split(),
            "step": each.step,
            "text": " ".join([each.message, each.cause.label, *each.notes, each.help]),
        }
        for each in block.findings
    ]
    return result


def main(rank, folder, size, names):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    results = {}
    for name in names:
        results[name] = run(name)
        Path(folder, f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.optim.Adam([torch.ones(1)])  # Import what all ranks need before they are forked.
    folder, size, *names = sys.argv[1:]
    if any(name.startswith("llama") for name in names):
        importlib.import_module("transformers.models.llama.modeling_llama")
    arguments = folder, int(size), names
    torch.multiprocessing.start_processes(main, arguments, int(size), start_method="fork")
