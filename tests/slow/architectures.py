"""Ten tiny architectures of transformers, built from a configuration, with a batch for each."""

from dataclasses import dataclass

import torch
import transformers

VOCABULARY, SAMPLES, POSITIONS = 61, 4, 10

_TEXT = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
_LLAMA = {**_TEXT, **_LAYERS, "num_key_value_heads": 2, "max_position_embeddings": 32}
_BART = {
    f"{part}_{name}": value
    for part in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
}


@dataclass(frozen=True)
class Architecture:
    model_type: str
    task: str  # The end of the name of its `AutoModelFor...` class.
    sizes: dict

    def __str__(self):
        return self.model_type

    @property
    def is_causal(self):
        return self.task == "CausalLM"

    def model(self, attention="sdpa", **changes):
        """The weights are the same in each call. `attention` is "sdpa", the fused, or "eager"."""
        config = transformers.AutoConfig.for_model(self.model_type, **self.sizes | changes)
        auto_model = getattr(transformers, f"AutoModelFor{self.task}")
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return auto_model.from_config(config, attn_implementation=attention)

    def batch(self, seed=0):
        """Return the model's keyword arguments, with the labels from which it computes a loss."""
        generator = torch.Generator().manual_seed(seed)
        if self.task == "ImageClassification":
            images = torch.randn(SAMPLES, 3, 8, 8, generator=generator)
            return {"pixel_values": images, "labels": torch.arange(SAMPLES) % 2}
        ids = torch.randint(3, VOCABULARY, (SAMPLES, POSITIONS), generator=generator)
        mask = torch.ones_like(ids)
        ids[-1, -2:] = mask[-1, -2:] = 0
        labels = ids.masked_fill(mask == 0, -100)
        return {"input_ids": ids, "attention_mask": mask, "labels": labels}


ARCHITECTURES = [
    Architecture("gpt2", "CausalLM", {**_TEXT, "n_embd": 32, "n_layer": 2, "n_head": 4}),
    Architecture("llama", "CausalLM", _LLAMA),
    Architecture("mistral", "CausalLM", {**_LLAMA, "sliding_window": 4}),
    Architecture("mixtral", "CausalLM", {**_LLAMA, "num_local_experts": 4}),
    Architecture("qwen3", "CausalLM", {**_LLAMA, "head_dim": 8}),
    Architecture("gpt_neox", "CausalLM", {**_TEXT, **_LAYERS}),
    Architecture("opt", "CausalLM", {**_TEXT, **_LAYERS, "ffn_dim": 48, "word_embed_proj_dim": 32}),
    Architecture("bert", "MaskedLM", {**_TEXT, **_LAYERS}),
    Architecture("bart", "Seq2SeqLM", {**_TEXT, **_BART, "d_model": 32}),
    Architecture("vit", "ImageClassification", {**_LAYERS, "image_size": 8, "patch_size": 4}),
]
