"""One seeded QMoE layer with 4-bit weights: on one CPU thread beside ONNX Runtime, or on a GPU in FP16.

    python bench/ort_experts.py [cpu|cuda:0]

Times are the least of 30 calls with NumPy arrays. On the CPU they are CPU times.
"""

import os
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx

import camshaft

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read as ONNX Runtime loads.
import onnxruntime

EXPERTS, CHOSEN, HIDDEN, INNER, BLOCK = 32, 4, 1024, 512, 32
TOKENS = (1, 256)


def layer(dtype: type) -> onnx.ModelProto:
    kind, draw = "float" if dtype is np.float32 else "float16", np.random.default_rng(0)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        layer ({kind}[N, {HIDDEN}] x, {kind}[N, {EXPERTS}] logits) => ({kind}[N, {HIDDEN}] y) {{
            y = com.microsoft.QMoE<k = {CHOSEN}, activation_type = "swiglu", swiglu_fusion = 1, block_size = {BLOCK},
                normalize_routing_weights = 1, weights_prepacked = 0>(x, logits, w1, s1, "", w2, s2)
        }}""")
    for number, (columns, depth) in enumerate([(2 * INNER, HIDDEN), (HIDDEN, INNER)], 1):
        steps = draw.integers(256, size=(EXPERTS, columns, depth // 2), dtype=np.uint8)
        scales = draw.uniform(0.004, 0.008, (EXPERTS, columns, depth // BLOCK)).astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(steps, f"w{number}"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(scales, f"s{number}"))
    return model


def milliseconds(run: Callable[[], object], timer: Callable[[], float] = time.thread_time) -> float:
    return min(timeit.repeat(run, timer=timer, number=1, repeat=30)) * 1000


def main() -> None:
    device = sys.argv[1] if sys.argv[1:] else "cpu"
    dtype = np.float32 if device == "cpu" else np.float16
    model = layer(dtype)
    context = camshaft.build(model, device=device, threads=1, tune=False).context()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    for tokens in TOKENS:
        draw = np.random.default_rng(1).standard_normal
        feeds = {"x": draw((tokens, HIDDEN)).astype(dtype), "logits": draw((tokens, EXPERTS)).astype(dtype)}
        ours, theirs = np.float32(context.run(feeds)["y"]), np.float32(session.run(None, feeds)[0])
        difference = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        elapsed = milliseconds(partial(context.run, feeds), time.thread_time if device == "cpu" else time.perf_counter)
        line = f"{tokens} tokens: {elapsed:.3f} ms, difference {difference:.0e}"
        if device == "cpu":
            line += f", ONNX Runtime {milliseconds(partial(session.run, None, feeds)):.3f} ms"
        print(line, flush=True)


if __name__ == "__main__":
    main()
