"""`camshaft bench --report`: how right and how fast common layers are on this GPU."""

import ctypes
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import camshaft
from camshaft import Error, Graph, Value, _core, _output
from camshaft.cli import options, report, targets

# The most error against FP32 on the CPU that each precision's rounding explains.
_TOLERANCES = {"fp32": 1e-4, "tf32": 3e-3, "fp16": 5e-3, "bf16": 3e-2, "int8": 5e-2, "fp8": 1e-1, "int4": 2e-1}
_FLOATS = ("fp32", "fp16", "bf16")


def _random(*shape: int, scale: float = 1) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)


def _linear(columns: int) -> Callable[[Graph, Value], Value]:
    return lambda g, x: g.linear(x, _random(columns, int(x.shape[-1]), scale=0.02), _random(columns, scale=0.02))


def _conv(filters: int, taps: int, stride: int = 1, groups: int = 1) -> Callable[[Graph, Value], Value]:
    """Its input and output are channels-last, so that no transpose is timed."""

    def make(g: Graph, x: Value) -> Value:
        weights = _random(filters, int(x.shape[-1]) // groups, taps, taps, scale=0.05)
        image = g.op("Transpose", x, perm=[0, 3, 1, 2])
        result = g.relu(g.conv(image, weights, stride=stride, padding=taps // 2, groups=groups))
        channels_last: Value = g.op("Transpose", result, perm=[0, 2, 3, 1])
        return channels_last

    return make


@dataclass(frozen=True)
class _Layer:
    name: str
    shape: tuple[int, ...]
    make: Callable[[Graph, Value], Value]
    precisions: tuple[str, ...] = ("fp16",)


_LAYERS = (
    _Layer("linear", (4096, 1024), _linear(2048), (*_FLOATS, "tf32", "int8", "fp8")),
    _Layer("linear, one row", (1, 4096), _linear(4096), ("fp16", "int4")),
    _Layer("convolution 3x3", (32, 28, 28, 128), _conv(128, 3), ("fp32", "fp16", "int8")),
    _Layer("convolution 1x1", (32, 56, 56, 64), _conv(256, 1)),
    _Layer("stem 7x7", (16, 224, 224, 3), _conv(64, 7, stride=2)),
    _Layer("depthwise 3x3", (32, 56, 56, 144), _conv(144, 3, groups=144)),
    _Layer("attention", (4, 12, 1024, 64), lambda g, x: g.attention(x * 0.5, x, x), _FLOATS),
    _Layer("causal attention", (1, 16, 2048, 128), lambda g, x: g.attention(x * 0.5, x, x, causal=True)),
    _Layer("layer norm", (8192, 1024), lambda g, x: g.layer_norm(x, _random(1024))),
    _Layer("softmax", (8192, 1024), lambda g, x: g.softmax(x)),
)


def _measure(graph: Graph, x: NDArray[Any], expected: NDArray[Any], precision: str, **common: Any) -> dict[str, Any]:
    if precision in ("int8", "fp8"):
        common |= {"samples": [{"x": x}], "tolerance": np.inf}
    if precision not in ("fp32", "tf32"):
        common["io_precision"] = "fp16"
        x = x.astype(np.float16)
    common |= {"precision": "fp16", "weight_precision": "int4"} if precision == "int4" else {"precision": precision}
    engine = camshaft.build(graph, allow_fallback=False, **common)
    context = engine.context()
    error = float(np.linalg.norm(context.run({"x": x})["y"] - expected) / np.linalg.norm(expected))
    milliseconds = statistics.median(context.time({"x": x}, 20))
    layers = engine.layers()
    return {
        "is_right": error <= _TOLERANCES[precision],
        "error": error,
        "ms": milliseconds,
        "teraflops": sum(layer.flops for layer in layers) / milliseconds / 1e9,
        "gigabytes_per_second": sum(layer.bytes for layer in layers) / milliseconds / 1e6,
        "tactics": [layer.tactic for layer in layers],
        "notes": engine.notes,
    }


def _rows(layer: _Layer, device: camshaft.DeviceInfo, tune: bool) -> list[dict[str, Any]]:
    graph = Graph()
    graph.output("y", layer.make(graph, graph.input("x", "float32", layer.shape)))
    x = _random(*layer.shape)
    expected = camshaft.build(graph, device="cpu", tune=False).run({"x": x})["y"]
    rows = []
    for precision in (p for p in layer.precisions if p in ("fp32", "fp16", "int4", *device.features)):
        row: dict[str, Any] = {"layer": layer.name, "input": layer.shape, "precision": precision}
        try:
            row |= _measure(graph, x, expected, precision, device=device.id, tune=tune)
            outcome = f"{row['ms']:.4f} ms, error {row['error']:.1e}"
        except Error as error:  # On a card that we have never seen, a failure is what the report is for.
            row |= {"is_right": False, "failure": str(error)}
            outcome = str(error)
        report.line(f"{layer.name}, {precision}: {outcome}{'' if row['is_right'] else '  FAILED'}")
        rows.append(row)
    return rows


def _driver_cuda() -> str:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return f"{version.value // 1000}.{version.value % 1000 // 10}"


def write_card_report(path: Path, settings: options.Settings) -> None:
    """It names the card and the driver, and nothing else of the machine or its user."""
    targets.require_writable([path], [])
    wanted = "cuda:0" if settings.device in ("auto", "cuda") else settings.device
    device = next((d for d in camshaft.devices() if d.id == wanted and d.id != "cpu"), None)
    if device is None:
        raise Error(f'--report needs a GPU, and "{wanted}" is not one. {camshaft.why_no_gpu()}'.strip())
    rows = [row for layer in _LAYERS for row in _rows(layer, device, settings.tune)]
    document = {
        "camshaft": camshaft.__version__,
        "device": device,
        "peak_flops": _core.peak_flops(device.id),
        "driver_cuda": _driver_cuda(),
        "held_to": os.environ.get("CAMSHAFT_CUDA_PORTABLE"),
        "layers": rows,
    }
    _output.replace_files({path: report.json_text(document).encode()})
    report.line(f"Wrote {path}")
    if failures := sum(not row["is_right"] for row in rows):
        raise Error(f"{failures} of the {len(rows)} layers failed; please send us {path}")
