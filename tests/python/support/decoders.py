"""Small seeded transformers models, and what transformers itself generates with them."""

import torch
import transformers

VOCABULARY, WINDOW = 97, 5
PROMPTS = [[5, 9, 33, 4, 71, 8, 20, 13, 2], [44], [7, 80, 3, 61]]

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_GROUPED = {"num_key_value_heads": 2}
_WINDOWED = _GROUPED | {"sliding_window": WINDOW}
_MIXED = _WINDOWED | {"head_dim": 32, "layer_types": ["sliding_attention", "full_attention"]}
_PAIR = {"d_model": 64, "decoder_start_token_id": 1, "forced_eos_token_id": None, "init_std": 0.2} | {
    f"{side}_{size}": count
    for side in ("encoder", "decoder")
    for size, count in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 96))
}
SETTINGS = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": _GROUPED | {"head_dim": 32},
    "gemma3_text": _MIXED | {"tie_word_embeddings": False},
    "gemma2": _MIXED | {"attn_logit_softcapping": 2.0, "tie_word_embeddings": False},
    "mistral": _WINDOWED,
    "phi3": _WINDOWED,
    "mixtral": _WINDOWED | {"num_local_experts": 4},
    "qwen2_moe": _GROUPED | {"num_experts": 4, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32},
    "granite": _GROUPED | {"logits_scaling": 2.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2},
    "stablelm": _GROUPED,
    # Its last two layers read the caches of the first two, for the last token alone.
    "gemma4_text": _MIXED
    | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "layer_types": _MIXED["layer_types"] * 2}
    | {"global_head_dim": 32, "vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8}
    | {"tie_word_embeddings": False},
    # It takes positions, but scales its queries by their places in the cache, which padding moves.
    "llama4_text": _GROUPED
    | {"head_dim": 16, "num_local_experts": 4, "intermediate_size_mlp": 96}
    | {"attention_chunk_size": 6, "no_rope_layer_interval": 2, "floor_scale": 4},
    "marian": _PAIR | {"decoder_vocab_size": VOCABULARY},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": WINDOW},
    "gptj": {"rotary_dim": 8},
    "gpt_oss": _MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.2},
    "t5": {"d_kv": 16, "d_ff": 96, "num_decoder_layers": 2, "decoder_start_token_id": 0, "initializer_factor": 3.0},
    "bart": _PAIR,
    "whisper": _PAIR
    | {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 64, "begin_suppress_tokens": None},
}


def seeded(kind, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(_SIZES | SETTINGS.get(kind, {}) | changes))
    name = "SpeechSeq2Seq" if kind == "whisper" else "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    # Only this implementation applies every model's own settings, such as a softcap.
    return getattr(transformers, f"AutoModelFor{name}").from_config(config, attn_implementation="eager").eval()


@torch.no_grad()
def next_logits(model, prompt, new=(), features=None):
    """Of one sequence, with no cache and no padding."""
    if features is not None:
        given = {
            "input_features": torch.as_tensor(features)[None],
            "decoder_input_ids": torch.tensor([[*prompt, *new]]),
        }
    elif model.config.is_encoder_decoder:
        start = model.config.decoder_start_token_id
        given = {"input_ids": torch.tensor([prompt]), "decoder_input_ids": torch.tensor([[start, *new]])}
    else:
        given = {"input_ids": torch.tensor([[*prompt, *new]])}
    return model(**given, use_cache=False).logits[0, -1].float().numpy()


def greedy(model, prompt, count, features=None):
    new = []
    for _ in range(count):
        new.append(int(next_logits(model, prompt, new, features).argmax()))
    return new
