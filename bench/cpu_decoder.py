"""SmolLM2-135M with 4-bit weights on the CPU, beside llama.cpp and ONNX Runtime on the same threads.

    pip install gguf onnxruntime                # and put llama.cpp (conda-forge has it) and GNU time on PATH
    python bench/cpu_decoder.py --threads 2
    python bench/cpu_decoder.py --cpu-time      # one thread, by the CPU's clock: for a machine that is busy
    python bench/cpu_decoder.py --only speed    # or perplexity

Each contender runs in a fresh process, from a file that is ready to load. A step's time is the mean of 128 that follow
a prompt of 128 tokens. The peers' steps leave out nothing but llama.cpp's sampling. Perplexity is over the second half
of each run of 512 tokens, as llama-perplexity takes it, on Python's own help texts unless --text names a file.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cpu_decoder_peers import Array, OrtDecoder, quantize_gguf, write_gguf, write_onnx

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, STEPS, CAPACITY, WINDOW, REPEATS = 128, 128, 260, 512, 5
CONTENDERS = {
    "Camshaft": "camshaft.plan",
    "llama.cpp Q4_0": "q4_0.gguf",
    "llama.cpp Q4_0 --pure": "pure.gguf",
    "ONNX Runtime, level 4": "level4.onnx",
    "ONNX Runtime, level 0": "level0.onnx",
}


def prepare(folder: Path, path: Path, threads: int) -> None:
    if path.suffix == ".plan":
        import camshaft

        generator = camshaft.Generator(
            folder, device="cpu", weight_precision="int4", max_length=CAPACITY, threads=threads
        )
        generator.save(path)
    elif path.exists():
        return
    elif path.suffix == ".gguf":
        if not (source := path.with_name("f16.gguf")).exists():
            write_gguf(folder, source)
        quantize_gguf(source, path, path.stem == "pure")
    else:
        write_onnx(folder, path, int(path.stem[5]), path.stem.endswith("all"))


def time_here(path: Path, threads: int, clock: Callable[[], float]) -> tuple[float, float]:
    """Seconds for the prompt, and for a step."""
    prompt = list(range(100, 100 + PROMPT))
    generate: Callable[[int], object]
    if path.suffix == ".plan":
        import camshaft

        ours = camshaft.Generator(path, device="cpu", threads=threads)
        generate = lambda count: ours.generate([prompt], max_new_tokens=count, temperature=0, stop_tokens=[])  # noqa: E731
    else:
        theirs = OrtDecoder(path, threads, CAPACITY)
        generate = lambda count: theirs.generate(prompt, count)  # noqa: E731

    def seconds(count: int) -> float:
        start = clock()
        generate(count)
        return clock() - start

    # The two take turns, since a slow spell that covered only the prompts would flatter the steps.
    first, whole = np.min([(seconds(1), seconds(1 + STEPS)) for _ in range(REPEATS)], axis=0)
    return first, (whole - first) / STEPS


def run_child(*command: object) -> tuple[str, float, float]:
    """What it printed, its CPU seconds and its peak memory in MB."""
    with tempfile.TemporaryFile("w+") as printed:
        # GNU time stands between, since a forked child's peak starts from its parent's size.
        report = ["time", "-f", "\n%U %S %M", *map(str, command)]
        log = subprocess.run(report, stdout=printed, stderr=subprocess.PIPE, text=True, check=True).stderr
        printed.seek(0)
        user, system, kilobytes = map(float, log.split()[-3:])
        return printed.read() or log, user + system, kilobytes / 1000


def time_llama(path: Path, threads: int, by_cpu_time: bool) -> tuple[float, float, float]:
    def bench(repeats: int, *sizes: object) -> tuple[float, float, float]:
        settings = ("-t", threads, "-r", repeats, "--flash-attn", 1, "-o", "json")
        text, cpu, peak = run_child("llama-bench", "-m", path, *settings, *sizes)
        return min(json.loads(text)[0]["samples_ns"]) / 1e9, cpu, peak

    def seconds(*sizes: object) -> tuple[float, float]:
        wall, cpu, peak = bench(REPEATS + 1, *sizes)
        return (cpu - bench(1, *sizes)[1]) / REPEATS if by_cpu_time else wall, peak

    first, _ = seconds("-p", PROMPT, "-n", 0)
    whole, peak = seconds("-p", 0, "-n", 0, "-pg", f"{PROMPT},{STEPS}")
    return first, (whole - first) / STEPS, peak


def compare_speed(paths: dict[str, Path], threads: int, by_cpu_time: bool) -> None:
    rows: dict[str, tuple[float, ...]] = {}
    print("| | Prompt, tokens/s | Steps, tokens/s | Peak memory, MB | File, MB |\n|---|--:|--:|--:|--:|")
    for name, path in paths.items():
        if path.suffix == ".gguf":
            first, step, peak = time_llama(path, threads, by_cpu_time)
        else:
            clock = ["--cpu-time"] if by_cpu_time else []
            text, _, peak = run_child(sys.executable, __file__, "--time", path, "--threads", threads, *clock)
            first, step = json.loads(text)
        rows[name] = (PROMPT / first, 1 / step)
        print(
            f"| {name} | {PROMPT / first:.0f} | {1 / step:.0f} | {peak:.0f} | {path.stat().st_size / 1e6:.0f} |",
            flush=True,
        )
    ours = rows.pop("Camshaft", None)
    if ours and rows:
        prompts, steps = (ours[i] / max(row[i] for row in rows.values()) for i in range(2))
        print(f"Over the fastest peer: {prompts:.2f} for prompts, and {steps:.2f} for steps")


def perplexity(logits_of: Callable[[list[int]], Array], windows: list[list[int]]) -> float:
    losses = []
    for ids in windows:
        logits = logits_of(ids)[WINDOW // 2 : -1].astype(np.float64)
        logits -= logits.max(1, keepdims=True)
        chosen = logits[np.arange(len(logits)), ids[WINDOW // 2 + 1 :]]
        losses.append(np.log(np.exp(logits).sum(1)) - chosen)
    return float(np.exp(np.mean(losses)))


def our_logits(folder: Path, threads: int, **options: Any) -> Callable[[list[int]], Array]:
    import torch
    from transformers import AutoModelForCausalLM

    import camshaft

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_cache=False).eval()
    example = (torch.zeros((1, WINDOW), dtype=torch.int64),)
    engine = camshaft.build(model, example_inputs=example, device="cpu", threads=threads, tune=False, **options)
    return lambda ids: engine.run({"input_ids": np.array([ids])})["logits"][0]


def compare_perplexity(folder: Path, paths: dict[str, Path], threads: int, text: str, count: int) -> None:
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    windows = [ids[i * WINDOW : (i + 1) * WINDOW] for i in range(count)]
    print("| | Perplexity |\n|---|--:|")
    for name, path in paths.items():
        if path.suffix == ".gguf":
            path.with_name("text.txt").write_text(text)
            sizes = ("-c", WINDOW, "-b", WINDOW, "--chunks", count, "-t", threads, "--no-escape")
            command = map(str, ("llama-perplexity", "-m", path, "-f", path.with_name("text.txt"), *sizes))
            log = subprocess.run(
                list(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
            ).stdout
            value = float(re.findall(r"PPL = ([\d.]+)", log)[-1])
        elif path.suffix == ".onnx":
            prepare(folder, whole := path.with_stem(f"{path.stem}all"), threads)
            decoder = OrtDecoder(whole, threads, WINDOW)
            value = perplexity(lambda ids, decoder=decoder: decoder.run(ids, WINDOW), windows)  # type: ignore[misc]
        else:
            value = perplexity(our_logits(folder, threads, weight_precision="int4"), windows)
        print(f"| {name} | {value:.2f} |", flush=True)


def help_texts() -> str:
    from pydoc_data.topics import topics

    paragraphs = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    return "\n\n".join(each for each in paragraphs if len(each) > 200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the starts of the contenders' names; by default all")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cpu-time", action="store_true")
    parser.add_argument("--only", choices=("speed", "perplexity"))
    parser.add_argument("--text", type=Path)
    parser.add_argument("--windows", type=int, default=16)
    parser.add_argument("--time", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    threads = 1 if given.cpu_time else given.threads
    if given.time:
        print(json.dumps(time_here(given.time, threads, time.process_time if given.cpu_time else time.perf_counter)))
        return

    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(os.environ.get("CAMSHAFT_BENCH_CACHE", scratch))
        paths = {name: cache / file for name, file in CONTENDERS.items() if name.startswith(tuple(given.names or [""]))}
        for path in paths.values():
            if path.suffix != ".plan" or given.only != "perplexity":
                prepare(folder, path, threads)
        if given.only != "perplexity":
            compare_speed(paths, threads, given.cpu_time)
        if given.only != "speed":
            compare_perplexity(
                folder, paths, threads, given.text.read_text() if given.text else help_texts(), given.windows
            )


if __name__ == "__main__":
    main()
