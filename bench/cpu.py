"""Speed on the CPU beside ONNX Runtime, and OpenVINO if it is installed, on the same threads.

    python bench/cpu.py                          # the standard cases
    python bench/cpu.py resnet18:1 minilm:1x64   # MODEL:BATCH, or MODEL:BATCHxTOKENS
    python bench/cpu.py --precision int8         # or bf16
    python bench/cpu.py --cpu-time               # one thread's CPU time, for a machine that is busy
    python bench/cpu.py --cold resnet50:1        # peak memory and time to the first answer, in fresh processes

A model is "minilm", "one_node" or any name that models.py takes. A ratio is the faster peer's time over ours.
In INT8 the peers run the files that ONNX Runtime's quantisers write: the static one's, and for a model with no
convolutions the dynamic one's too. Camshaft runs each file, and also the FP32 model: calibrated on the same sample, and
where there is a dynamic file, with no samples. Those two are compared with the peers' best time on any file.
In BF16, ONNX Runtime stays in FP32. Errors are against ONNX Runtime's FP32.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Arrays = dict[str, "np.ndarray[Any, Any]"]
Runner = Callable[[], Any]

STANDARD = (
    *("resnet50:1", "resnet50:8", "mobilenet_v2:1", "mobilenet_v2:8"),
    *("minilm:1x16", "minilm:1x128", "vit_b_16:1", "one_node:1"),
)
NARROW_STANDARD = ("resnet50:1", "mobilenet_v3_large:1", "minilm:1x128")
# An error may also be twice that of ONNX Runtime's INT8. The narrow ones only show breakage, as the inputs are noise.
TOLERANCES = {"fp32": 1e-4, "bf16": 0.1, "int8": 0.1}
BURST_SECONDS = 0.1
SETTLE_SECONDS = 0.06  # Lets the last contender's threads stop spinning.
VOCABULARY = 30522


@dataclass(frozen=True)
class Case:
    path: Path
    inputs: Arrays


def model_path(name: str, scratch: Path) -> Path:
    if name == "one_node":
        import onnx

        text = '<ir_version: 8, opset_import: ["": 17]> g (float[n, 16] x) => (float[n, 16] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(text), scratch / "one_node.onnx")
        return scratch / "one_node.onnx"
    cached = Path(os.environ.get("CAMSHAFT_BENCH_CACHE", scratch)) / f"{name.replace('/', '_')}.onnx"
    if cached.exists():
        return cached
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    import models

    return models.export(name)


def make_case(text: str, scratch: Path) -> Case:
    import onnx

    name, _, sizes = text.partition(":")
    batch, _, tokens = sizes.partition("x")
    path = model_path(name, scratch)
    generator = np.random.default_rng(1)
    inputs: Arrays = {}
    for value in onnx.load(path, load_external_data=False).graph.input:
        tensor = value.type.tensor_type
        shape = (int(batch or 1), *(size.dim_value or int(tokens or 128) for size in tensor.shape.dim[1:]))
        if tensor.elem_type == onnx.TensorProto.FLOAT:
            inputs[value.name] = generator.standard_normal(shape, dtype=np.float32)
        elif value.name == "input_ids":
            inputs[value.name] = generator.integers(VOCABULARY, size=shape)
        else:
            inputs[value.name] = np.full(shape, value.name == "attention_mask", np.int64)
    return Case(path, inputs)


def quantized(case: Case, scratch: Path) -> dict[str, Case]:
    """The static file has Q/DQ nodes around convolutions, products with weights, and what joins the convolutions."""
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        samples = iter([case.inputs])

        def get_next(self) -> Arrays | None:
            return next(self.samples, None)

    def load() -> onnx.ModelProto:
        return onnx.version_converter.convert_version(onnx.load(case.path), 17)  # Old opsets have no scales by channel.

    model = load()
    convolves = any(node.op_type == "Conv" for node in model.graph.node)
    path = scratch / "quantized.onnx"
    quantization.quantize_static(
        model,
        path,
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=None if convolves else ["MatMul"],
        extra_options={"MatMulConstBOnly": True},
    )
    if convolves:
        return {"static": Case(path, case.inputs)}
    quantization.quantize_dynamic(load(), scratch / "dynamic.onnx")
    return {"static": Case(path, case.inputs), "dynamic": Case(scratch / "dynamic.onnx", case.inputs)}


def build_engine(case: Case, threads: int, tune: bool, precision: str = "fp32", calibrates: bool = True) -> Any:
    import camshaft

    shapes = {name: array.shape for name, array in case.inputs.items()}
    # No layer is widened, as none is by the quantisers that it is timed against.
    samples = [case.inputs] if precision == "int8" and calibrates else None
    return camshaft.build(
        case.path,
        device="cpu",
        shapes=shapes,
        threads=threads,
        tune=tune,
        precision=precision,
        samples=samples,
        tolerance=float("inf"),
    )


def engine_runner(engine: Any, inputs: Arrays) -> Runner:
    first = engine.outputs[0].name
    return lambda: engine.run(inputs)[first]


def onnxruntime_runner(case: Case, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(case.path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, case.inputs)[0]


def openvino_runner(case: Case, threads: int, precision: str) -> Runner:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Its import would report to Intel.
    import openvino

    core = openvino.Core()
    model = core.read_model(case.path)
    model.reshape({name: list(array.shape) for name, array in case.inputs.items()})
    floats = "bf16" if precision == "bf16" else "f32"
    settings = {"INFERENCE_PRECISION_HINT": floats, "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(case.inputs, share_inputs=True)[0]


def burst(run: Runner, clock: Callable[[], float]) -> float:
    """The median milliseconds of a short stretch of runs."""
    time.sleep(SETTLE_SECONDS)
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < BURST_SECONDS:
        start = clock()
        run()
        times.append(clock() - start)
    return 1e3 * statistics.median(times)


def contenders(case: Case, options: argparse.Namespace, scratch: Path) -> tuple[dict[str, Runner], dict[str, Runner]]:
    """Ours and the peers. The name of one that runs a quantised file ends in that file's kind."""
    threads, precision = options.threads, options.precision
    files = {f"_{kind}": file for kind, file in quantized(case, scratch).items()} if precision == "int8" else {}
    engines = {"camshaft": build_engine(case, threads, options.tune, precision)}
    if "_dynamic" in files:
        engines["camshaft_rows"] = build_engine(case, threads, options.tune, precision, calibrates=False)
    engines |= {f"camshaft{kind}": build_engine(file, threads, options.tune) for kind, file in files.items()}
    peers = {}
    for kind, file in (files or {"": case}).items():
        peers[f"onnxruntime{kind}"] = onnxruntime_runner(file, threads)
        if find_spec("openvino") is not None:
            peers[f"openvino{kind}"] = openvino_runner(file, threads, precision)
    return {name: engine_runner(engine, case.inputs) for name, engine in engines.items()}, peers


def measure_warm(case: Case, options: argparse.Namespace, scratch: Path) -> dict[str, float]:
    """Each contender's best burst, with the contenders taking turns."""
    ours, peers = contenders(case, options, scratch)
    runners = ours | peers

    expected = onnxruntime_runner(case, options.threads)()
    errors = {name: float(np.linalg.norm(run() - expected) / np.linalg.norm(expected)) for name, run in runners.items()}
    theirs = max(error for name, error in errors.items() if name.startswith("onnxruntime"))
    for name in ours:
        if not errors[name] <= max(TOLERANCES[options.precision], 2 * theirs):
            sys.exit(f"{case.path}: the result of {name} differs from ONNX Runtime's by {errors[name]:.1e}")
    clock = time.process_time if options.cpu_time else time.perf_counter
    rounds = [{name: burst(run, clock) for name, run in runners.items()} for _ in range(options.rounds)]
    best = {name: min(times[name] for times in rounds) for name in runners}
    figures = {f"{name}_ms": time for name, time in best.items()}
    for name in ours:
        kind = name.removeprefix("camshaft")
        rivals = [peer for peer in peers if peer.endswith(kind)] or list(peers)
        figures[f"ratio{kind}"] = min(best[peer] for peer in rivals) / best[name]
    return figures | {f"{name}_error": errors[name] for name in (ours if options.precision == "fp32" else runners)}


def answer_once(contender: str, path: str, inputs_path: str, threads: str) -> None:
    """A fresh process's whole life. It prints when it had its first answer, and its peak memory."""
    case = Case(Path(path), dict(np.load(inputs_path)))
    if contender == "camshaft":
        import camshaft

        run = engine_runner(camshaft.load(path, device="cpu", threads=int(threads)), case.inputs)
    else:
        run = onnxruntime_runner(case, int(threads))
    run()
    answered = time.time()
    run()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(json.dumps([answered, int(status["VmHWM"].split()[0]) / 1024]))


def measure_cold(case: Case, options: argparse.Namespace, scratch: Path) -> dict[str, float]:
    plan, inputs = scratch / "model.plan", scratch / "inputs.npz"
    build_engine(case, options.threads, options.tune).save(plan)
    np.savez(inputs, allow_pickle=False, **case.inputs)
    best: dict[str, float] = {}
    for _ in range(options.rounds):
        for name, path in (("camshaft", plan), ("onnxruntime", case.path)):
            command = [sys.executable, __file__, "--answer-once", name, str(path), str(inputs), str(options.threads)]
            start = time.time()
            answered, megabytes = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            for key, value in ((f"{name}_first_ms", 1e3 * (answered - start)), (f"{name}_peak_mb", megabytes)):
                best[key] = min(value, best.get(key, value))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--precision", choices=list(TOLERANCES), default="fp32")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-tune", dest="tune", action="store_false", help="pick tactics by the cost model")
    parser.add_argument("--cpu-time", action="store_true", help="use one thread, and count only the time that it runs")
    parser.add_argument("--cold", action="store_true", help="measure fresh processes that load a saved plan")
    parser.add_argument("--answer-once", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.answer_once:
        answer_once(*options.answer_once)
        return
    if options.cpu_time:
        options.threads = 1
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for text in options.cases or (STANDARD if options.precision == "fp32" else NARROW_STANDARD):
            case = make_case(text, Path(folder))
            figures = (measure_cold if options.cold else measure_warm)(case, options, Path(folder))
            print(f"{text:24}", *(f"{key} {value:<8.4g}" for key, value in figures.items()), flush=True)
            ratios += [figures["ratio"]] if "ratio" in figures else []
    if len(ratios) > 1:
        print(f"geometric mean ratio {statistics.geometric_mean(ratios):.3f}, lowest {min(ratios):.3f}")


if __name__ == "__main__":
    main()
