"""Healthy training with real libraries. Each model is tiny, and is built from a configuration."""

import lightning
import torch
import torch.nn.functional as F
import transformers
import trl
from datasets import Dataset
from peft import LoraConfig
from stable_baselines3 import PPO, SAC
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn

WORDS = ["<pad>", "<eos>", "<unk>", *"abcdefghijklmnopqrstuvwxyz"]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 32, "pad_token_id": 0}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 2, "eos_token_id": 1, "bos_token_id": None}
ARGUMENTS = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "max_steps": 8}
ARGUMENTS |= {"learning_rate": 1e-3, "warmup_steps": 2, "use_cpu": True, "bf16": False}
ARGUMENTS |= {"report_to": [], "save_strategy": "no", "disable_tqdm": True}


def tokenizer():
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>"
    )


def sentences(count=48):
    lengths = torch.randint(3, 16, (count,)).tolist()
    return [" ".join(WORDS[i] for i in torch.randint(3, 29, (n,))) + " " for n in lengths]


def llama():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES))


def test_trainer(tmp_path):
    model, words = llama(), tokenizer()
    transformers.Trainer(
        model,
        transformers.TrainingArguments(tmp_path, **ARGUMENTS),
        transformers.DataCollatorForLanguageModeling(words, mlm=False),
        [words(each) for each in sentences()],
    ).train()


def test_masked_language_model(tmp_path):
    torch.manual_seed(0)
    words = tokenizer()
    words.mask_token = "<unk>"
    transformers.Trainer(
        transformers.BertForMaskedLM(transformers.BertConfig(**SIZES)),
        transformers.TrainingArguments(tmp_path, **ARGUMENTS),
        transformers.DataCollatorForLanguageModeling(words, mlm_probability=0.5),
        [words(each) for each in sentences()],
    ).train()


def test_sft(tmp_path):
    trl.SFTTrainer(
        llama(),
        trl.SFTConfig(tmp_path, **ARGUMENTS),
        train_dataset=Dataset.from_dict({"text": sentences()}),
        processing_class=tokenizer(),
        peft_config=LoraConfig(r=2, lora_dropout=0.1, target_modules=["q_proj", "v_proj"]),
    ).train()


def test_dpo(tmp_path):
    model, reference = llama(), llama()
    pairs = {column: sentences() for column in ("prompt", "chosen", "rejected")}
    trl.DPOTrainer(
        model,
        reference,
        trl.DPOConfig(tmp_path, **ARGUMENTS),
        train_dataset=Dataset.from_dict(pairs),
        processing_class=tokenizer(),
    ).train()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))

    def training_step(self, batch):
        logits = self.net(batch[0])
        self.log("size", logits.abs().mean())
        return F.cross_entropy(logits, batch[1]) + 0.01 * logits.square().mean()

    def validation_step(self, batch):
        self.log("validation", F.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def test_lightning():
    torch.manual_seed(0)
    rows = torch.utils.data.TensorDataset(torch.randn(76, 4), torch.randint(3, (76,)))
    loader = torch.utils.data.DataLoader(rows, batch_size=8, shuffle=True)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(
        max_epochs=3, accumulate_grad_batches=4, gradient_clip_val=0.5, accelerator="cpu", **quiet
    )
    trainer.fit(Classifier(), loader, loader)


def test_ppo():
    PPO("MlpPolicy", "CartPole-v1", n_steps=32, batch_size=16, n_epochs=3, seed=0).learn(64)


def test_sac():
    sizes = {"net_arch": [16]}
    SAC(
        "MlpPolicy", "Pendulum-v1", batch_size=16, learning_starts=20, policy_kwargs=sizes, seed=0
    ).learn(32)
