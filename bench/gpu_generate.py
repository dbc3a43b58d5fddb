"""Checks generation's targets on a GPU, by the wall clock through `Generator`, and prints a Markdown table.

    python bench/gpu_generate.py                     # everything
    python bench/gpu_generate.py steps whisper
    python bench/gpu_generate.py int4 --layers 4 --by-layer

Models have seeded weights. Each contender's logits are checked against transformers' before it is timed. Copies of this
script may run side by side: they take turns to time.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

import camshaft
import generate_peers
import gpu_row
import gpu_torch

Row = dict[str, Any]

CACHED, STEPS, PROMPT, TRANSCRIPT = 1024, 128, 2048, 100
TOLERANCE = 2e-2
LLAMAS = {
    "1b": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
    "8b": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "tie_word_embeddings": False},
}


def seeded(config: Any, auto: Any) -> Any:
    torch.manual_seed(0)
    with torch.device("cuda"):
        return auto.from_config(config, dtype=torch.half).eval()


def llama(name: str, layers: int | None) -> Any:
    sizes = LLAMAS[name] | ({"num_hidden_layers": layers} if layers else {})
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=32, num_key_value_heads=8, vocab_size=128256, max_position_embeddings=8192
    )
    return seeded(config, transformers.AutoModelForCausalLM)


def whisper(layers: int | None) -> Any:
    sides = {"layers": (layers or 32, 4), "attention_heads": (20, 20), "ffn_dim": (5120, 5120)}
    sizes = {f"{side}_{key}": pair[i] for key, pair in sides.items() for i, side in enumerate(("encoder", "decoder"))}
    config = transformers.WhisperConfig(**sizes, d_model=1280, num_mel_bins=128, vocab_size=51866)
    return seeded(config, transformers.AutoModelForSpeechSeq2Seq)


def tokens(count: int) -> torch.Tensor:
    return torch.randint(50000, (1, count), generator=torch.Generator().manual_seed(1)).cuda()


def require_close(name: str, actual: Any, expected: torch.Tensor) -> None:
    error = gpu_row.relative_error(torch.as_tensor(actual).cuda(), expected.float())
    print(f"{name} differs from transformers by {error:.3g}", file=sys.stderr)
    if not error <= TOLERANCE:
        raise SystemExit(f"at most {TOLERANCE} is allowed")


def wall_milliseconds(work: Callable[[], object], runs: int = 5) -> float:
    work()
    times = []
    with gpu_row.locked(gpu_row.LOCK, alone=True):
        for _ in range(runs):
            began = time.perf_counter()
            work()
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


def peer_milliseconds(captured: gpu_row.Captured, replays: int) -> float:
    def replay() -> None:
        for _ in range(replays):
            captured.replay()
        torch.cuda.synchronize()

    return wall_milliseconds(replay) / replays


def step_milliseconds(generator: camshaft.Generator, batch: int) -> float:
    """Of steps whose caches hold `CACHED` tokens on average: a generation's time, less that of its first token."""
    generate = functools.partial(generator.generate, tokens(CACHED - STEPS // 2).tolist() * batch, stop_tokens=[])
    first, whole = (wall_milliseconds(functools.partial(generate, max_new_tokens=n), 3) for n in (1, 1 + STEPS))
    return (whole - first) / STEPS


def llama_peer_milliseconds(model: Any, batch: int, width: int, length: int) -> float:
    prompt = tokens(length)
    expected = model(prompt, logits_to_keep=1, use_cache=True)
    peer = generate_peers.Llama(model, batch, width, length)
    peer.tokens[:] = prompt[:, -width:]
    if width == 1:
        peer.fill(expected.past_key_values)
    captured = gpu_row.Captured(peer)
    captured.replay()
    require_close("the peer", captured.output[:1], expected.logits[0])
    return peer_milliseconds(captured, STEPS // 4 if width == 1 else 1)


def build(model: Any, options: argparse.Namespace, **more: Any) -> camshaft.Generator:
    generator = camshaft.Generator(
        model, device="cuda", precision="fp16", allow_fallback=False, tune=not options.untuned, **more
    )
    for profile in range(len(generator.decoder.profiles)) if options.by_layer else []:
        print(f"Profile {profile}:", file=sys.stderr)
        for layer in generator.decoder.layers(profile):
            print(f"  {layer.tuned_ms * 1e3:8.1f} us  {layer.kind}  {layer.tactic}", file=sys.stderr)
    return generator


def check_llama(generator: camshaft.Generator, model: Any, batch: int) -> None:
    """A prompt of one token is a step, and prompts of unequal lengths end in one."""
    require_close("Camshaft's step", generator.logits(tokens(1).tolist() * batch)[:1], model(tokens(1)).logits[0])
    prompt = tokens(CACHED)
    expected = model(prompt, logits_to_keep=1).logits[0]
    prompts = [prompt[0, : CACHED - i].tolist() for i in range(batch)]
    require_close("Camshaft's prompt", generator.logits(prompts)[:1], expected)
    drawn = generator.generate(prompts[0], max_new_tokens=8, stop_tokens=[])
    scores = model(torch.cat([prompt, prompt.new_tensor([drawn[:-1]])], 1), logits_to_keep=8).logits[0].float()
    shortfall = (scores.amax(1) - scores[range(8), drawn]).max() / scores.std()
    if not shortfall <= 8 * TOLERANCE:
        raise SystemExit(f"Camshaft's steps drew a token {shortfall:.3g} deviations short of transformers' best")


def round_to_four_bits(model: Any) -> None:
    """So that packing loses nothing, and transformers stays the judge. Each group of 32 gets a scale of its own."""
    for weight in model.parameters():
        if weight.ndim == 2:
            groups = weight.view(-1, 32).float()
            extremes = groups.gather(1, groups.abs().argmax(1, keepdim=True))
            # With BF16's few digits, every multiple of a scale is exact in FP16.
            scales = (extremes / -8).bfloat16().float()
            weight.copy_(((groups / scales).round().clamp(-8, 7) * scales).view_as(weight))


def row(case: str, ours: float, other: float, target: float) -> Row:
    return {"Case": case, "Camshaft ms": ours, "Beside ms": other, "Ratio": other / ours, "Target": target}


def steps(options: argparse.Namespace) -> Iterator[Row]:
    model = llama("1b", options.layers)
    generator = build(model, options, max_length=PROMPT + 64, max_batch=32)
    for batch, target in ((1, 1.2), (8, 1.2), (32, 1.15)):
        check_llama(generator, model, batch)
        theirs = llama_peer_milliseconds(model, batch, 1, CACHED)
        yield row(f"1B, FP16, batch {batch}", step_milliseconds(generator, batch), theirs, target)


def long_prompt(options: argparse.Namespace) -> Iterator[Row]:
    model = llama("1b", options.layers)
    generator = build(model, options, max_length=PROMPT + 64, max_batch=1)
    prompt = tokens(PROMPT).tolist()
    require_close("Camshaft", generator.logits(prompt), model(tokens(PROMPT), logits_to_keep=1).logits[0])
    theirs = llama_peer_milliseconds(model, 1, PROMPT, PROMPT)
    ours = wall_milliseconds(functools.partial(generator.generate, prompt, max_new_tokens=1))
    yield row(f"1B, FP16, a prompt of {PROMPT}", ours, theirs, 1.25)


def four_bits(options: argparse.Namespace) -> Iterator[Row]:
    model = llama("1b", options.layers)
    round_to_four_bits(model)
    times = []
    for weight_precision in ("int4", None):
        generator = build(model, options, max_length=PROMPT + 64, max_batch=1, weight_precision=weight_precision)
        check_llama(generator, model, 1)
        times.append(step_milliseconds(generator, 1))
    yield row("1B, INT4, batch 1, beside our FP16", *times, 2)


def copy_bytes_per_millisecond() -> float:
    """Counting both what is read and what is written. It is a kernel's copy, as a graph's copy node is far slower."""
    source, target = torch.zeros(2, 2**28, device="cuda")
    return 2 * source.nbytes / peer_milliseconds(gpu_row.Captured(lambda: torch.neg(source, out=target)), 10)


def large_llama(options: argparse.Namespace) -> Iterator[Row]:
    model = llama("8b", options.layers)
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    built = []
    sizes = {"max_length": PROMPT, "max_batch": 1}
    with gpu_row.locked(gpu_row.LOCK, alone=True):
        seconds, memory = gpu_torch.measured(lambda: built.append(build(model, options, cache_dir="", **sizes)))
    print(f"8B built in {seconds:.0f} s, in host memory of {memory / weight_bytes:.2f} times its weights", flush=True)
    check_llama(built[0], model, 1)
    cache_bytes = 2 * 2 * CACHED * 8 * model.config.head_dim * model.config.num_hidden_layers
    floor = (weight_bytes - model.model.embed_tokens.weight.nbytes + cache_bytes) / copy_bytes_per_millisecond()
    yield row("8B, FP16, batch 1, beside copying its bytes", step_milliseconds(built[0], 1), floor, 0.88)


def transcript(options: argparse.Namespace) -> Iterator[Row]:
    model = whisper(options.layers)
    features = torch.randn(1, 128, 3000, device="cuda", dtype=torch.half)
    prompt = tokens(TRANSCRIPT // 2)
    expected = model(features, decoder_input_ids=prompt, use_cache=True)
    generator = build(model, options, max_batch=1)
    inputs = {"input_features": features.float().cpu().numpy()}
    require_close("Camshaft", generator.logits(prompt.tolist(), inputs=inputs), expected.logits[:, -1])

    peer = generate_peers.Whisper(model, features, prompt.shape[1])
    peer.token[:] = prompt[:, -1:]
    for caches, layer in zip(peer.caches, expected.past_key_values.self_attention_cache.layers, strict=True):
        caches[0][:], caches[1][:] = layer.keys, layer.values
    encode, step = gpu_row.Captured(peer.encode), gpu_row.Captured(peer.step)
    step.replay()
    require_close("the peer", step.output, expected.logits[:, -1])
    theirs = peer_milliseconds(encode, 1) + TRANSCRIPT * peer_milliseconds(step, TRANSCRIPT)
    transcribe = functools.partial(generator.generate, [[1]], max_new_tokens=TRANSCRIPT, stop_tokens=[], inputs=inputs)
    yield row(f"Whisper, 30 s and {TRANSCRIPT} tokens", wall_milliseconds(transcribe), theirs, 1.5)


CASES = {"steps": steps, "prompt": long_prompt, "int4": four_bits, "8b": large_llama, "whisper": transcript}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", choices=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--layers", type=int, help="fewer layers than the real model has")
    parser.add_argument("--untuned", action="store_true", help="choose tactics by their estimated costs")
    parser.add_argument("--by-layer", action="store_true", help="list each layer's tactic and its time alone")
    options = parser.parse_args()
    rows: list[Row] = []
    print(torch.cuda.get_device_name(), end="\n\n")
    with torch.no_grad():
        for measured in (each for name in options.cases or CASES for each in CASES[name](options)):
            for cells in [*([list(measured), ["---"] * len(measured)] if not rows else []), measured.values()]:
                print("|", " | ".join(f"{x:.3f}" if isinstance(x, float) else str(x) for x in cells), "|", flush=True)
            rows.append(measured)
    return 0 if all(each["Ratio"] >= each["Target"] for each in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
