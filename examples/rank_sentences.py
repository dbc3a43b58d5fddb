"""Ranks sentences against a query with a pretrained MiniLM, and prints the latency.

python examples/rank_sentences.py ["a query" ["a sentence" ...]]
"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import camshaft

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LONGEST = 256
QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The cat slept on the warm windowsill all afternoon.",
    "Fusing layers and tuning kernels cuts a deep learning model's inference time.",
    "Simmer the onions for ten minutes before adding the stock.",
    "A faster internet connection shortens downloads.",
    "The train to Lisbon leaves at a quarter past nine.",
]


def tokenize(texts: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST)
    encodings = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([e.ids for e in encodings]),
        "attention_mask": np.array([e.attention_mask for e in encodings]),
        "token_type_ids": np.array([e.type_ids for e in encodings]),
    }


def embed(engine: camshaft.Engine, tokens: dict[str, np.ndarray]) -> np.ndarray:
    """Each text's mean hidden state, scaled to unit length."""
    hidden = engine.run(tokens)["last_hidden_state"]
    pooled = (hidden * tokens["attention_mask"][..., None]).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def main(query: str = QUERY, *given: str) -> None:
    sentences = list(given) or SENTENCES
    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokens = tokenize([query, *sentences])
    batch, length = tokens["input_ids"].shape

    start = time.perf_counter()
    engine = camshaft.build(model, shapes={name: ((1, 1), (batch, length), (batch, LONGEST)) for name in tokens})
    seconds = time.perf_counter() - start
    print(f"Built {REPOSITORY} for {engine.device.name} in {seconds:.1f} s: {len(engine.layers())} layers\n")

    vectors = embed(engine, tokens)
    print(query)
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")

    latency = np.median(engine.context().time(tokens, runs=20))
    print(f"\nLatency for {batch} texts of {length} tokens: {latency:.2f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
