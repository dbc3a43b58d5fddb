"""Times dynamic plans far past the size that they were tuned for, against static builds for that size.

python bench/far_sizes.py [CASE...]    # on $CAMSHAFT_DEVICE, else the GPU, else the CPU

Each case has one dynamic size, n. One plan has `shapes`, and is tuned for a thousandth of n. The other has none.
Every output is checked against NumPy in FP64.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx

import camshaft

FACTOR = 1000
MOST_RATIO = 3
TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3}

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    body: str
    """ONNX's text form of the nodes that give y."""
    inputs: dict[str, tuple[int | str, ...]]
    size: int
    expected: Callable[..., np.ndarray]
    """Takes the inputs and weights by name."""
    weights: dict[str, tuple[int, ...]] = field(default_factory=dict)
    precision: str = "fp32"

    def shapes(self, n: int | str) -> dict[str, tuple[int | str, ...]]:
        return {name: tuple(n if size == "n" else size for size in shape) for name, shape in self.inputs.items()}


def softmax(x: np.ndarray, axis: int = -1) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def normalised(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def windows(x: np.ndarray) -> np.ndarray:
    """The 3x3 windows of images that are padded by 1, as two further axes."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def convolved(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return np.einsum("nchwij,kcij->nkhw", windows(x), w, optimize=True)


def attended(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    return softmax(q @ k.swapaxes(2, 3)) @ v


def mean_along(axis: int, shape: tuple[int | str, ...], size: int) -> Case:
    return Case(f"y = ReduceMean<axes = [{axis}]>(x)", {"x": shape}, size, lambda x: x.mean(axis, keepdims=True))


def product(x: tuple[int | str, ...], z: tuple[int | str, ...], size: int, precision: str = "fp32") -> Case:
    return Case("y = MatMul(x, z)", {"x": x, "z": z}, size, lambda x, z: x @ z, precision=precision)


def linear(precision: str) -> Case:
    return Case("y = MatMul(x, w)", {"x": ("n", 256)}, 16_000, lambda x, w: x @ w, {"w": (256, 256)}, precision)


def convolution(shape: tuple[int | str, ...], size: int, precision: str = "fp32") -> Case:
    return Case("y = Conv<pads = [1, 1, 1, 1]>(x, w)", {"x": shape}, size, convolved, {"w": (64, 64, 3, 3)}, precision)


def attention(queries: int | str, keys: int | str, size: int, precision: str = "fp32") -> Case:
    body = "t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v)"
    inputs = {"q": (1, 2, queries, 64), "k": (1, 2, keys, 64), "v": (1, 2, keys, 64)}
    return Case(body, inputs, size, attended, precision=precision)


SCAN = "a = Constant<value = int64 {1}>()  y = CumSum(x, a)"
NORM = "y = InstanceNormalization(x, s, t)"
TOP = "k = Constant<value = int64[1] {1}>()  y, i = TopK(x, k)"
MILLIONS = 4_000_000
CASES = {
    "mean": mean_along(0, ("n",), MILLIONS),
    "mean_long_rows": mean_along(1, (8, "n"), 500_000),
    "mean_many_rows": mean_along(1, ("n", 64), 64_000),
    "mean_long_columns": mean_along(0, ("n", 64), 64_000),
    "mean_many_columns": mean_along(0, (64, "n"), 64_000),
    "argmax": Case("i = ArgMax(x)  y = Cast<to = 1>(i)", {"x": ("n",)}, MILLIONS, lambda x: x.argmax(keepdims=True)),
    "top_k": Case(TOP, {"x": (1, "n")}, MILLIONS, lambda x: x.max(1, keepdims=True)),
    "scan_long_row": Case(SCAN, {"x": (1, "n")}, MILLIONS, lambda x: x.cumsum(1)),
    "scan_many_rows": Case(SCAN, {"x": ("n", 64)}, 64_000, lambda x: x.cumsum(1)),
    "softmax_long_rows": Case("y = Softmax(x)", {"x": (4, "n")}, 1_000_000, softmax),
    "softmax_many_rows": Case("y = Softmax(x)", {"x": ("n", 64)}, 64_000, softmax),
    "softmax_columns": Case("y = Softmax<axis = 0>(x)", {"x": ("n", 64)}, 64_000, lambda x: softmax(x, 0)),
    "layer_norm": Case(
        "y = LayerNormalization(x, s)", {"x": ("n", 256)}, 16_000, lambda x, s: normalised(x) * s, {"s": (256,)}
    ),
    "instance_norm": Case(
        NORM,
        {"x": (1, 8, "n")},
        500_000,
        lambda x, s, t: normalised(x) * s[:, None] + t[:, None],
        {"s": (8,), "t": (8,)},
    ),
    "global_pool": Case(
        "y = GlobalAveragePool(x)", {"x": (1, 32, "n", 8)}, 16_000, lambda x: x.mean((2, 3), keepdims=True)
    ),
    "max_pool": Case(
        "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        {"x": (1, 32, "n", 8)},
        8000,
        lambda x: windows(x).max((4, 5)),
    ),
    "pointwise": Case("y = Tanh(x)", {"x": ("n",)}, MILLIONS, lambda x: np.tanh(x)),
    "transpose": Case("y = Transpose(x)", {"x": ("n", 64)}, 64_000, lambda x: x.T),
    "linear": linear("fp32"),
    "linear_fp16": linear("fp16"),
    "product_columns": product((64, 64), (64, "n"), 64_000),
    "product_depth": product((32, "n"), ("n", 32), 64_000),
    "product_depth_fp16": product((64, "n"), ("n", 64), 32_000, "fp16"),
    "product_batch": product(("n", 16, 16), ("n", 16, 16), 8000),
    "dot_product": product((1, "n"), ("n", 1), 1_000_000),
    "conv_batch": convolution(("n", 64, 4, 4), 2000),
    "conv_height": convolution((1, 64, "n", 16), 2000),
    "conv_height_fp16": convolution((1, 64, "n", 16), 2000, "fp16"),
    "depthwise": Case(
        "y = Conv<group = 32, pads = [1, 1, 1, 1]>(x, w)",
        {"x": (1, 32, 8, "n")},
        8000,
        lambda x, w: np.einsum("nchwij,cij->nchw", windows(x), w[:, 0]),
        {"w": (32, 1, 3, 3)},
    ),
    "attention_keys": attention(4, "n", 32_000),
    "attention_keys_fp16": attention(4, "n", 32_000, "fp16"),
    "attention_queries": attention("n", 64, 32_000),
    "attention_both_fp16": attention("n", "n", 2000, "fp16"),
}


def build(case: Case, n: int | str, weights: Arrays, **options: object) -> camshaft.Context:
    ports = ", ".join(f"float[{', '.join(map(str, shape))}] {name}" for name, shape in case.shapes(n).items())
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> g ({ports}) => (y) {{ {case.body} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return camshaft.build(model, precision=case.precision, **options).context()


def measure(name: str) -> bool:
    case = CASES[name]
    # Values of one sign, since the rounding errors of a long sum then add up.
    generator = np.random.default_rng(0)
    weights = {key: generator.random(shape, np.float32) for key, shape in case.weights.items()}
    far, near = case.shapes(case.size), case.shapes(case.size // FACTOR)
    inputs = {key: generator.random(shape, np.float32) for key, shape in far.items()}
    expected = case.expected(**{key: array.astype(np.float64) for key, array in (inputs | weights).items()})
    ranges = {key: (near[key], near[key], far[key]) for key in far if near[key] != far[key]}
    contexts = [build(case, case.size, weights), build(case, "n", weights, shapes=ranges), build(case, "n", weights)]

    errors = [np.linalg.norm(context.run(inputs)["y"] - expected) / np.linalg.norm(expected) for context in contexts]
    static, *dynamic = np.min([[min(context.time(inputs, 3)) for context in contexts] for _ in range(3)], axis=0)
    faults = ["WRONG"] * (not np.max(errors) <= TOLERANCES[case.precision])
    faults += ["SLOW"] * bool(max(dynamic) > MOST_RATIO * static)
    cells = [name, case.size, f"{static:.3f}", *(f"{ms / static:.2f}" for ms in dynamic), f"{np.max(errors):.0e}"]
    print("|", " | ".join(map(str, cells)), "|", " ".join(faults) or "met", "|", flush=True)
    return not faults


if __name__ == "__main__":
    print(f"| Case | n | Static, ms | Ratio with shapes | Ratio without | Error | At most {MOST_RATIO} |")
    print("|---" * 7 + "|")
    verdicts = [measure(name) for name in sys.argv[1:] or CASES]
    sys.exit(0 if all(verdicts) else 1)
