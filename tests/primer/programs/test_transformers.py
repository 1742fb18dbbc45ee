"""Models of transformers, each built from a tiny configuration, with its own loss."""

import torch
import transformers as hf
from loops import fit

WORDS, ROWS, LENGTH = 40, 4, 10
TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 1}
DECODER = {**TOKENS, **SIZES, "num_key_value_heads": 2}
SEQUENCES = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
SEQUENCES |= {"encoder_ffn_dim": 32, "encoder_attention_heads": 2}
SEQUENCES |= {"decoder_ffn_dim": 32, "decoder_attention_heads": 2}
WAVES = {"conv_dim": (8, 8), "conv_stride": (5, 4), "conv_kernel": (10, 4)}
WAVES |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2, "mask_time_length": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}


def text(pad_left=False):
    mask = torch.arange(LENGTH) < torch.randint(4, LENGTH + 1, (ROWS, 1))
    mask = mask.flip(1) if pad_left else mask
    return {"input_ids": torch.randint(3, WORDS, mask.shape) * mask, "attention_mask": mask.long()}


def without_padding(labels, batch):
    return labels.masked_fill(batch["attention_mask"] == 0, -100)


def next_tokens(pad_left=False):
    batch = text(pad_left)
    return {**batch, "labels": without_padding(batch["input_ids"], batch)}


def translations():
    return {**text(), "labels": next_tokens()["labels"]}


def images(size=16):
    return torch.randn(ROWS, 3, size, size)


def objects():
    labels = [
        {"class_labels": torch.randint(3, (count,)), "boxes": 0.2 + 0.3 * torch.rand(count, 4)}
        for count in (1, 3, 2, 2)
    ]
    return {"pixel_values": images(32), "labels": labels}


def train(model, batch_of):
    fit(model, lambda: model(**batch_of()).loss)


def test_gpt2():
    config = hf.GPT2Config(n_embd=16, n_layer=1, n_head=2, **TOKENS)
    train(hf.GPT2LMHeadModel(config), next_tokens)


def test_llama_with_checkpoints():
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER))
    model.gradient_checkpointing_enable()
    train(model, next_tokens)


def test_gemma_with_eager_attention_and_left_padding():
    config = hf.Gemma2Config(head_dim=8, sliding_window=4, attn_implementation="eager", **DECODER)
    train(hf.Gemma2ForCausalLM(config), lambda: next_tokens(pad_left=True))


def test_mamba():
    config = hf.MambaConfig(hidden_size=8, state_size=4, num_hidden_layers=1, **TOKENS)
    train(hf.MambaForCausalLM(config), next_tokens)


def test_mixtral():
    config = hf.MixtralConfig(num_local_experts=4, output_router_logits=True, **DECODER)
    train(hf.MixtralForCausalLM(config), next_tokens)


def test_qwen_with_shared_experts():
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    config = hf.Qwen2MoeConfig(shared_expert_intermediate_size=8, **experts, **DECODER)
    train(hf.Qwen2MoeForCausalLM(config), next_tokens)


def test_switch_transformer():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2, "num_experts": 2}
    sizes |= {"num_layers": 2, "num_sparse_encoder_layers": 1}
    sizes |= {"num_decoder_layers": 2, "num_sparse_decoder_layers": 1}
    config = hf.SwitchTransformersConfig(decoder_start_token_id=0, **sizes, **TOKENS)
    train(hf.SwitchTransformersForConditionalGeneration(config), translations)


def test_bert_tags_tokens():
    def tagged():
        batch = text()
        return {**batch, "labels": without_padding(batch["input_ids"] % 2, batch)}

    train(hf.BertForTokenClassification(hf.BertConfig(**TOKENS, **SIZES)), tagged)


def test_electra_finds_replaced_tokens():
    model = hf.ElectraForPreTraining(hf.ElectraConfig(embedding_size=8, **TOKENS, **SIZES))
    train(model, lambda: {**text(), "labels": torch.randint(2, (ROWS, LENGTH))})


def test_deberta_classifies():
    positions = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
    config = hf.DebertaV2Config(**positions, pooler_hidden_size=16, **TOKENS, **SIZES)
    model = hf.DebertaV2ForSequenceClassification(config)
    train(model, lambda: {**text(), "labels": torch.randint(2, (ROWS,))})


def test_roberta_answers_questions():
    def questions():
        start, end = torch.randint(4, (2, ROWS)).sort(0).values
        return {**text(), "start_positions": start, "end_positions": end}

    train(hf.RobertaForQuestionAnswering(hf.RobertaConfig(**TOKENS, **SIZES)), questions)


def test_t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(decoder_start_token_id=0, **sizes, **TOKENS)
    train(hf.T5ForConditionalGeneration(config), translations)


def test_bart_restores_its_input():
    model = hf.BartForConditionalGeneration(hf.BartConfig(**SEQUENCES, **TOKENS))
    train(model, next_tokens)


def test_whisper():
    sizes = {"num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 1}
    model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(**sizes, **SEQUENCES, **TOKENS))
    train(
        model,
        lambda: {"input_features": torch.randn(ROWS, 8, 20), "labels": next_tokens()["labels"]},
    )


def test_wav2vec2_with_ctc():
    def speech():
        mask = (torch.arange(400) < torch.randint(300, 401, (ROWS, 1))).long()
        labels = torch.randint(3, WORDS, (ROWS, 4))
        return {"input_values": torch.randn(ROWS, 400), "attention_mask": mask, "labels": labels}

    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**WAVES, **TOKENS, **SIZES))
    model.freeze_feature_encoder()
    train(model, speech)


def test_wav2vec2_pretraining():
    def speech():
        frames = 19
        return {
            "input_values": torch.randn(ROWS, 400),
            "mask_time_indices": torch.rand(ROWS, frames) < 0.5,
            "sampled_negative_indices": torch.randint(ROWS * frames, (ROWS, frames, 3)),
        }

    codes = {"num_codevectors_per_group": 8, "codevector_dim": 8, "proj_codevector_dim": 8}
    train(hf.Wav2Vec2ForPreTraining(hf.Wav2Vec2Config(**codes, **WAVES, **SIZES)), speech)


def test_resnet():
    model = hf.ResNetForImageClassification(hf.ResNetConfig(**RESNET))
    train(model, lambda: {"pixel_values": images(), "labels": torch.randint(2, (ROWS,))})


def test_masked_autoencoder():
    decoder = {f"decoder_{name}": size for name, size in SIZES.items()}
    model = hf.ViTMAEForPreTraining(
        hf.ViTMAEConfig(image_size=16, patch_size=4, **decoder, **SIZES)
    )
    train(model, lambda: {"pixel_values": images()})


def test_clip():
    vision = {"image_size": 16, "patch_size": 8, **SIZES}
    config = hf.CLIPConfig(text_config=TOKENS | SIZES, vision_config=vision, projection_dim=8)
    train(hf.CLIPModel(config), lambda: {**text(), "pixel_values": images(), "return_loss": True})


def test_segformer():
    sizes = {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16]}
    sizes |= {"decoder_hidden_size": 8, "sr_ratios": [2, 1], "num_attention_heads": [1, 2]}
    model = hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=3, **sizes))
    train(model, lambda: {"pixel_values": images(), "labels": torch.randint(3, (ROWS, 16, 16))})


def test_detr():
    sizes = SEQUENCES | {"decoder_layers": 2, "num_queries": 5, "num_labels": 3}
    config = hf.DetrConfig(backbone_config=hf.ResNetConfig(**RESNET), auxiliary_loss=True, **sizes)
    train(hf.DetrForObjectDetection(config), objects)


def test_yolos():
    sizes = {"image_size": [32, 32], "patch_size": 16, "num_detection_tokens": 5, "num_labels": 3}
    train(hf.YolosForObjectDetection(hf.YolosConfig(**sizes, **SIZES)), objects)
