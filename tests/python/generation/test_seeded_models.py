"""Generator against transformers, on small seeded models."""

import numpy as np
import pytest

import camshaft
from support import decoders
from support.decoders import PROMPTS

NEW = 3 * decoders.WINDOW
# These take a length for each sequence. The others have their own attention, or need one length for all.
UNPADDED = ["llama", "qwen3", "gemma3_text", "mistral", "phi3", "mixtral", "whisper"]
PADDED = ["t5", "gpt_neo"]
MORE = ["gemma2", "qwen2", "gpt2", "gpt_neox", "olmo2", "gptj", "gpt_oss", "opt", "bloom", "falcon", "mpt", "bart"]
MORE_UNPADDED = ["qwen2_moe", "granite", "stablelm", "gemma4_text"]
MORE += [*MORE_UNPADDED, "llama4_text", "marian"]


def features_for(kind):
    return np.random.default_rng(0).standard_normal((len(PROMPTS), 8, 20), "float32") if kind == "whisper" else None


@pytest.mark.parametrize("kind", [*UNPADDED, *PADDED, *(pytest.param(kind, marks=pytest.mark.full) for kind in MORE)])
def test_greedy_tokens_equal_transformers(kind):
    model, features = decoders.seeded(kind), features_for(kind)
    generator = camshaft.Generator(model, max_length=32, max_batch=3, tune=False, allow_fallback=False)
    rows = [None] * len(PROMPTS) if features is None else features
    expected = [decoders.greedy(model, prompt, NEW, row) for prompt, row in zip(PROMPTS, rows, strict=True)]

    def inputs(count):
        return None if features is None else {"input_features": features[:count]}

    assert generator.generate(PROMPTS, max_new_tokens=NEW, stop_tokens=[], inputs=inputs(3)) == expected
    assert generator.generate(PROMPTS[0], max_new_tokens=NEW, stop_tokens=[], inputs=inputs(1)) == expected[0]
    logits = [decoders.next_logits(model, prompt, (), row) for prompt, row in zip(PROMPTS, rows, strict=True)]
    np.testing.assert_allclose(generator.logits(PROMPTS, inputs=inputs(3)), logits, rtol=1e-4, atol=1e-4)
    if kind in UNPADDED + MORE_UNPADDED + PADDED:
        assert ("mask" in [each.name for each in generator.decoder.state_tensors]) == (kind in PADDED)
    assert generator.decoder.capturable


@pytest.mark.parametrize(("floor_scale", "is_moved"), [(28, True), (64, False)])
def test_padding_that_matters_only_late_is_not_used(floor_scale, is_moved):
    model, prompts = decoders.seeded("llama4_text", floor_scale=floor_scale), [PROMPTS[2], PROMPTS[0] * 3 + [6, 7, 8]]
    generator = camshaft.Generator(model, max_length=32, max_batch=2, tune=False)
    logits = [decoders.next_logits(model, prompt) for prompt in prompts]
    np.testing.assert_allclose(generator.logits(prompts), logits, rtol=1e-4, atol=1e-4)
    assert bool(generator._native.metadata("generator.needs_equal_lengths")) == is_moved


@pytest.mark.parametrize("kind", PADDED)
def test_a_batch_of_one_is_traced_as_a_number(kind):
    model = decoders.seeded(kind)
    generator = camshaft.Generator(model, max_length=32, max_batch=1, tune=False)
    assert generator.generate(PROMPTS, max_new_tokens=NEW) == [decoders.greedy(model, each, NEW) for each in PROMPTS]


@pytest.mark.parametrize("kind", ["mistral", "gpt_neo"])
def test_long_prompts_are_read_in_pieces(kind, monkeypatch):
    for name in ("_CPU_CHUNK", "_GPU_CHUNK"):
        monkeypatch.setattr(f"camshaft.generation._building.{name}", 9)
    model, prompts = decoders.seeded(kind), [PROMPTS[0] * 2, *PROMPTS]
    generator = camshaft.Generator(model, max_length=32, max_batch=3, tune=False)
    assert generator.generate(prompts, max_new_tokens=4) == [decoders.greedy(model, each, 4) for each in prompts]


@pytest.mark.parametrize(("kind", "stored"), [("mistral", "bfloat16"), ("whisper", "float16")])
def test_a_half_model_stays_as_it_was_and_has_half_caches(kind, stored):
    torch = pytest.importorskip("torch")
    model, features = decoders.seeded(kind).to(getattr(torch, stored)), features_for(kind)
    generator = camshaft.Generator(model, precision="fp16", max_length=32, max_batch=3)
    assert {weight.dtype for weight in model.parameters()} == {getattr(torch, stored)}
    assert model.config._attn_implementation == "eager"
    assert {each.dtype for each in generator.decoder.state_tensors} == {"int64", "float16"}

    inputs, rows = (None, [None] * 3) if features is None else ({"input_features": features}, features)
    model = model.float()
    for prompt, row, new in zip(
        PROMPTS, rows, generator.generate(PROMPTS, max_new_tokens=NEW, inputs=inputs), strict=True
    ):
        for count, token in enumerate(new):
            logits = decoders.next_logits(model, prompt, new[:count], row)
            assert logits[token] >= logits.max() - 0.05


@pytest.mark.parametrize("kind", ["mamba", "lfm2"])
def test_other_state_than_keys_and_values_is_refused(kind):
    model = decoders.seeded(kind, **({"layer_types": ["conv", "full_attention"]} if kind == "lfm2" else {}))
    with pytest.raises(camshaft.Error, match="keeps no state but keys and values"):
        camshaft.Generator(model)
