"""Programs that use the frameworks. The labels are those of `tests/labels.py`."""

import lightning as L
import pytest
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "accelerator": "cpu",
}


def fit(module, **options):
    torch.manual_seed(0)
    data = DataLoader(torch.randn(64, 4), 4)
    validation = data if hasattr(module, "validates") else None
    L.Trainer(max_epochs=1, **QUIET, **options).fit(module, data, validation)


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))

    def training_step(self, x):
        return self.encoder(x).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


class GAN(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 4))
        self.critic = nn.Sequential(nn.Linear(4, 8), nn.LeakyReLU(), nn.Linear(8, 1))

    def training_step(self, real):
        for_generator, for_critic = self.optimizers()
        self.toggle_optimizer(for_generator)
        self.fake = self.generator(torch.randn(len(real), 2))
        self.manual_backward(F.softplus(-self.critic(self.fake)).mean())
        for_generator.step()
        for_generator.zero_grad()
        self.untoggle_optimizer(for_generator)

        self.toggle_optimizer(for_critic)
        loss = F.softplus(-self.critic(real)) + F.softplus(self.critic(self.fake.detach()))
        self.log("critic", loss.mean())
        self.manual_backward(loss.mean())
        for_critic.step()
        for_critic.zero_grad()
        self.untoggle_optimizer(for_critic)

    def configure_optimizers(self):
        return [torch.optim.Adam(each.parameters()) for each in (self.generator, self.critic)]


def test_lightning_gan():
    """clean:"""
    fit(GAN())


@pytest.mark.parametrize("precision", ["32", "bf16-mixed"])
def test_lightning_with_accumulation_and_clipping(precision):
    """clean:"""
    fit(Regressor(), accumulate_grad_batches=3, gradient_clip_val=0.5, precision=precision)


def test_nan_in_a_training_step():
    """nan-forward: `encoder.0.weight`"""

    class Faulty(Regressor):
        def training_step(self, x):
            return self.encoder(x.log()).square().mean()  # <- cause

    fit(Faulty())


def test_lightning_keeps_its_losses():
    """warning graph-growth: `losses` keeps the graph"""

    class Faulty(Regressor):
        def on_train_start(self):
            self.losses = []

        def training_step(self, x):
            loss = super().training_step(x)
            self.losses.append(loss)  # <- cause
            return loss

    fit(Faulty())


def test_lightning_layers_in_a_list():
    """warning untrained-parameter: `branches[0].weight` and 3 more"""

    class Faulty(Regressor):
        def __init__(self):
            super().__init__()
            self.branches = [nn.Linear(4, 4), nn.Linear(4, 4)]  # <- cause

        def training_step(self, x):
            return super().training_step(sum(branch(x) for branch in self.branches))

    fit(Faulty())


def test_cache_from_the_sanity_check():
    """inference-tensor:"""

    class Faulty(Regressor):
        validates, table = True, None

        def forward(self, x):
            if self.table is None:
                self.table = torch.ones(4, 1)  # <- cause
            return (self.encoder(x) * self.table).mean()

        def training_step(self, x):
            return self(x)

        validation_step = training_step

    module = Faulty()
    L.Trainer(**QUIET).validate(module, DataLoader(torch.randn(4, 4), 4))
    fit(module)


def with_lora():
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=2, n_head=2)
    return get_peft_model(GPT2LMHeadModel(config), LoraConfig(r=2, task_type="CAUSAL_LM"))


def trainer(model, folder, label=lambda ids: ids, **options):
    rows = [{"input_ids": ids, "labels": label(ids)} for ids in torch.randint(32, (32, 8))]
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=2,
        num_train_epochs=1,
        report_to=[],
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        **options,
    )
    return Trainer(model, arguments, train_dataset=rows)


@pytest.mark.parametrize("checkpoints", [False, True])
def test_trainer_with_lora(tmp_path, checkpoints):
    """clean:"""
    options = {"gradient_accumulation_steps": 2, "warmup_steps": 2, "logging_steps": 2}
    trainer(with_lora(), tmp_path, gradient_checkpointing=checkpoints, **options).train()


def test_trainer_on_all_weights(tmp_path):
    """clean:"""
    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2))
    trainer(model, tmp_path).train()


def test_trainer_without_labels(tmp_path):
    """warning nan-forward: every label of this batch is `ignore_index`"""
    trainer(with_lora(), tmp_path, lambda ids: torch.full_like(ids, -100)).train()  # <- cause


def test_lora_under_a_reentrant_checkpoint():
    """broken-graph: use_reentrant=False"""
    model, ids = with_lora().train(), torch.randint(32, (2, 8))
    model.gradient_checkpointing_enable({"use_reentrant": True})
    model.disable_input_require_grads()
    model(ids, labels=ids).loss.backward()  # <- cause
