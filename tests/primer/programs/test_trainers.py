"""Libraries that bring their own loop: transformers, TRL, Lightning, skorch and Ignite."""

import lightning
import skorch
import torch
import torch.nn.functional as F
import transformers as hf
import trl
from datasets import Dataset
from ignite import engine, handlers, metrics
from loops import STEPS
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

WORDS = ["<pad>", "<eos>", "<unk>", *"abcdefghijklmnopqrstuvwxyz"]
SIZES = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
SIZES |= {"hidden_size": 16, "intermediate_size": 32}
SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 2}
ARGUMENTS = {"per_device_train_batch_size": 4, "max_steps": STEPS, "learning_rate": 1e-3}
ARGUMENTS |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
ARGUMENTS |= {"report_to": [], "save_strategy": "no", "disable_tqdm": True}
LIGHTNING = {"accelerator": "cpu", "logger": False}
LIGHTNING |= {"enable_checkpointing": False, "enable_progress_bar": False}


def tokenizer():
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>"
    )


def texts(*columns):
    def sentence():
        return " ".join(WORDS[i] for i in torch.randint(3, 29, (torch.randint(3, 12, ()),))) + " "

    return Dataset.from_dict({column: [sentence() for _ in range(30)] for column in columns})


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES))


def labelled(rows):
    return TensorDataset(torch.randn(rows, 4), torch.randint(3, (rows,)))


def classifier():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))


def test_trainer_accumulates_padded_text(tmp_path):
    words = tokenizer()
    hf.Trainer(
        llama(),
        hf.TrainingArguments(tmp_path, gradient_accumulation_steps=2, **ARGUMENTS),
        hf.DataCollatorForLanguageModeling(words, mlm=False),
        [words(each) for each in texts("text")["text"]],
    ).train()


def test_trainer_accumulates_and_evaluates(tmp_path):
    words = tokenizer()
    words.mask_token = "<unk>"
    rows = [words(each) for each in texts("text")["text"]]
    options = {"gradient_accumulation_steps": 2, "eval_strategy": "epoch", "warmup_steps": 3}
    hf.Trainer(
        hf.BertForMaskedLM(hf.BertConfig(**SIZES)),
        hf.TrainingArguments(tmp_path, **options, **ARGUMENTS),
        hf.DataCollatorForLanguageModeling(words, mlm_probability=0.5),
        rows,
        rows[:8],
    ).train()


def test_sft_with_lora(tmp_path):
    trl.SFTTrainer(
        llama(),
        trl.SFTConfig(
            tmp_path, lr_scheduler_type="cosine", gradient_accumulation_steps=2, **ARGUMENTS
        ),
        train_dataset=texts("prompt", "completion"),
        processing_class=tokenizer(),
        peft_config=LoraConfig(r=2, lora_dropout=0.1, target_modules=["q_proj", "v_proj"]),
    ).train()


def test_dpo_with_lora(tmp_path):
    trl.DPOTrainer(
        llama(),
        args=trl.DPOConfig(tmp_path, **ARGUMENTS),
        train_dataset=texts("prompt", "chosen", "rejected"),
        processing_class=tokenizer(),
        peft_config=LoraConfig(r=2, target_modules=["q_proj", "v_proj"]),
    ).train()


def test_reward_model(tmp_path):
    trl.RewardTrainer(
        hf.LlamaForSequenceClassification(hf.LlamaConfig(num_labels=1, **SIZES)),
        trl.RewardConfig(tmp_path, center_rewards_coefficient=0.01, **ARGUMENTS),
        train_dataset=texts("chosen", "rejected"),
        processing_class=tokenizer(),
    ).train()


def test_grpo(tmp_path):
    def reward(completions, **_):
        return [float(len(set(each))) for each in completions]

    trl.GRPOTrainer(
        llama(),
        reward,
        trl.GRPOConfig(tmp_path, num_generations=4, max_completion_length=3, **ARGUMENTS),
        train_dataset=texts("prompt"),
        processing_class=tokenizer(),
    ).train()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = classifier()

    def training_step(self, batch):
        logits = self.net(batch[0])
        self.log("size", logits.abs().mean())
        return F.cross_entropy(logits, batch[1]) + 0.01 * logits.square().mean()

    def validation_step(self, batch):
        self.log("validation", F.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def test_lightning_accumulates():
    trainer = lightning.Trainer(
        max_epochs=7, accumulate_grad_batches=2, gradient_clip_val=0.5, **LIGHTNING
    )
    trainer.fit(Classifier(), DataLoader(labelled(36), 8, shuffle=True), DataLoader(labelled(8), 8))


class Gan(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))
        self.critic = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 1))

    def training_step(self, batch):
        for_generator, for_critic = self.optimizers()
        fake = self.generator(torch.randn(len(batch[0]), 2))
        self.update(for_generator, lambda: F.softplus(-self.critic(fake)).mean())
        both = torch.cat([batch[0], fake.detach()])
        labels = (torch.arange(len(both)) < len(fake)).float()[:, None]
        self.update(
            for_critic, lambda: F.binary_cross_entropy_with_logits(self.critic(both), labels)
        )

    def update(self, optimizer, loss_of):
        self.toggle_optimizer(optimizer)
        self.manual_backward(loss_of())
        self.clip_gradients(optimizer, 0.5, "value")
        optimizer.step()
        optimizer.zero_grad()
        self.untoggle_optimizer(optimizer)

    def configure_optimizers(self):
        return [torch.optim.Adam(each.parameters()) for each in (self.generator, self.critic)]


def test_lightning_gan():
    trainer = lightning.Trainer(max_epochs=4, **LIGHTNING)
    trainer.fit(Gan(), DataLoader(labelled(40), 8, shuffle=True))


def test_skorch():
    callbacks = [
        skorch.callbacks.LRScheduler("CosineAnnealingLR", T_max=5),
        skorch.callbacks.GradientNormClipping(1.0),
    ]
    model = nn.Sequential(classifier(), nn.Softmax(1))
    net = skorch.NeuralNetClassifier(model, max_epochs=5, batch_size=8, callbacks=callbacks)
    net.fit(*(each.numpy() for each in labelled(40).tensors))


def test_ignite():
    model, criterion, loader = classifier(), nn.CrossEntropyLoss(), DataLoader(labelled(64), 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    trainer = engine.create_supervised_trainer(
        model, optimizer, criterion, gradient_accumulation_steps=2
    )
    schedule = handlers.LRScheduler(torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95))
    trainer.add_event_handler(engine.Events.ITERATION_STARTED, schedule)
    evaluator = engine.create_supervised_evaluator(model, {"loss": metrics.Loss(criterion)})
    trainer.add_event_handler(engine.Events.EPOCH_COMPLETED, lambda: evaluator.run(loader))
    trainer.run(loader, max_epochs=5)
