"""Pretrained models, by their names, against transformers' own `generate`."""

import numpy as np
import pytest
import torch
import transformers

import camshaft

pytestmark = pytest.mark.full

NEW = 24
TEXTS = [
    "translate English to German: The house is wonderful, and so is its garden.",
    "Once",
    "The capital of France is",
]


@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google/flan-t5-small"]
)
def test_greedy_text(name):
    generator = camshaft.Generator(name, max_length=64, max_batch=3, tune=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    auto = transformers.AutoModelForSeq2SeqLM if generator.encoder else transformers.AutoModelForCausalLM
    model, prompts = auto.from_pretrained(name, dtype=torch.float32), tokenizer(TEXTS).input_ids
    expected = [
        model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=NEW)[
            0, 1 if generator.encoder else len(ids) :
        ].tolist()
        for ids in prompts
    ]
    assert generator.generate(prompts, max_new_tokens=NEW) == expected
    assert generator.generate(TEXTS, max_new_tokens=NEW) == tokenizer.batch_decode(expected, skip_special_tokens=True)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": "Wie heißt 東京?"}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        expected = tokenizer.decode(generator.generate(ids, max_new_tokens=16), skip_special_tokens=True)
        assert "".join(generator.stream(chat, max_new_tokens=16)) == expected


def test_whisper():
    name, seconds = "openai/whisper-tiny", np.arange(48_000) / 16_000
    sounds = [np.sin(2 * np.pi * 220 * seconds * (1 + seconds)), np.random.default_rng(0).normal(0, 0.1, 48_000)]
    processor = transformers.AutoProcessor.from_pretrained(name)
    features = processor(sounds, sampling_rate=16_000, return_tensors="pt").input_features
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    settings = {"language": "en", "task": "transcribe", "max_new_tokens": NEW, "return_dict_in_generate": True}
    expected = [model.generate(row[None], **settings).sequences[0].tolist() for row in features]

    generator, inputs = camshaft.Generator(name, max_batch=2, tune=False), {"input_features": features}
    assert generator.generate([ids[:4] for ids in expected], max_new_tokens=NEW, inputs=inputs) == [
        ids[4:] for ids in expected
    ]
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    texts = processor.batch_decode(expected, skip_special_tokens=True)
    assert generator.generate([start] * 2, max_new_tokens=NEW, inputs=inputs) == texts
