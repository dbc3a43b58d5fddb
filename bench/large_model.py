"""The time and host memory that a model with Llama-3.1-8B's shapes takes to build, save and load.

    python bench/large_model.py                       # FP16, from a seeded BF16 checkpoint
    python bench/large_model.py --layers 4 --weight-precision int4

Each step runs in a fresh process with an empty cache. Memory is that process's peak resident size, which counts the
pages of mapped files too. The checkpoint and the plan take 16 GB each under $TMPDIR.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np

HIDDEN, INNER, HEADS, KEY_HEADS, VOCABULARY = 4096, 14336, 32, 8, 128256
STRETCH = 4_000_037


def write_checkpoint(folder: Path, layers: int, dtype: str) -> None:
    config = {"model_type": "llama", "hidden_size": HIDDEN, "intermediate_size": INNER, "vocab_size": VOCABULARY}
    config |= {"num_hidden_layers": layers, "num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS}
    (folder / "config.json").write_text(json.dumps(config | {"dtype": dtype, "max_position_embeddings": 8192}))
    keys = HIDDEN // HEADS * KEY_HEADS
    layer: dict[str, tuple[int, ...]] = {"input_layernorm": (HIDDEN,), "post_attention_layernorm": (HIDDEN,)}
    layer |= {f"self_attn.{name}_proj": (HIDDEN if name in "qo" else keys, HIDDEN) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (INNER, HIDDEN), "mlp.up_proj": (INNER, HIDDEN), "mlp.down_proj": (HIDDEN, INNER)}
    shards: list[dict[str, tuple[int, ...]]] = [
        {"model.embed_tokens.weight": (VOCABULARY, HIDDEN)},
        {"lm_head.weight": (VOCABULARY, HIDDEN), "model.norm.weight": (HIDDEN,)},
        *({f"model.layers.{i}.{name}.weight": shape for name, shape in layer.items()} for i in range(layers)),
    ]
    # Each matrix repeats its own stretch of one supply of noise.
    noise = (np.random.default_rng(0).standard_normal(STRETCH + (1 << 20), np.float32) * 0.02).astype(
        getattr(ml_dtypes, dtype, dtype)
    )

    def write(number: int) -> None:
        header, end = {}, 0
        for name, shape in shards[number].items():
            start, end = end, end + 2 * math.prod(shape)
            header[name] = {
                "dtype": "BF16" if dtype == "bfloat16" else "F16",
                "shape": shape,
                "data_offsets": [start, end],
            }
        with (folder / f"{number}.safetensors").open("wb") as file:
            file.write((4096).to_bytes(8, "little") + json.dumps(header).ljust(4096).encode())
            for i, shape in enumerate(shards[number].values()):
                values = np.ones(shape, noise.dtype) if len(shape) == 1 else noise[number * 100 + i :][:STRETCH]
                for done in range(0, math.prod(shape), STRETCH):
                    file.write(values[: math.prod(shape) - done].view(np.uint16).data)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(len(shards))))
    index = {name: f"{number}.safetensors" for number, shard in enumerate(shards) for name in shard}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": index}))


def report(what: str, started: float, weight_bytes: int) -> None:
    status = Path("/proc/self/status").read_text()
    peak, now = (int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 for field in ("VmHWM", "VmRSS"))
    seconds = time.perf_counter() - started
    print(f"| {what} | {seconds:.1f} | {peak / 1e9:.1f} | {peak / weight_bytes:.2f} | {now / 1e9:.1f} |", flush=True)


def measure(step: str, folder: Path, weight_precision: str | None) -> None:
    import camshaft

    weight_bytes = sum(each.stat().st_size for each in folder.glob("*.safetensors"))
    plan, started = folder / "model.plan", time.perf_counter()
    if step == "build":
        options = {"precision": "fp16", "weight_precision": weight_precision, "max_length": 2048, "max_batch": 1}
        generator = camshaft.Generator(folder, cache_dir="", **options)
    else:
        generator = camshaft.Generator(plan)
    tokens = generator.generate([[1, 2, 3]], max_new_tokens=4, temperature=0)
    report(step, started, weight_bytes)
    if step == "build":
        (folder / "tokens.json").write_text(json.dumps(tokens))
        started = time.perf_counter()
        generator.save(plan)
        report("save", started, weight_bytes)
    elif tokens != json.loads((folder / "tokens.json").read_text()):
        raise SystemExit("the loaded plan gives other tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--stored-as", choices=("bfloat16", "float16"), default="bfloat16")
    parser.add_argument("--weight-precision", choices=("int8", "int4"))
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.step:
        measure(given.step[0], Path(given.step[1]), given.weight_precision)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), given.layers, given.stored_as)
        print("| | Seconds | Peak, GB | Over the weights | After, GB |\n|---|--:|--:|--:|--:|", flush=True)
        for step in ("build", "load"):
            subprocess.run([sys.executable, *sys.argv, "--step", step, folder], check=True)


if __name__ == "__main__":
    main()
