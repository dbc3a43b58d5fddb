"""What the tests of the package and the command share."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import camshaft

ROOT = Path(__file__).resolve().parents[3]

needs_gpu = pytest.mark.skipif(len(camshaft.devices()) < 2, reason=f"needs a GPU: {camshaft.why_no_gpu()}")


def parse(graph: str, opset: int = 21, **weights: np.ndarray) -> onnx.ModelProto:
    """A model from ONNX's text form of a graph, such as "(float[N] x) => (float[N] y) { y = Relu(x) }"."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> main {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def relu(shape: str = "N, 3") -> onnx.ModelProto:
    return parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")


def gated_conv() -> onnx.ModelProto:
    weights = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float32)
    body = "c = Conv<pads = [1, 1, 1, 1]>(x, w)  s = Sigmoid(c)  y = Mul(c, s)"
    return parse(f"(float[N, 3, 16, 16] x) => (float[N, 8, 16, 16] y) {{ {body} }}", w=weights)


def lookup() -> onnx.ModelProto:
    table = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    return parse("(int64[N] i) => (float[N, 2] y) { [pick] y = Gather(table, i) }", table=table)


def non_zero() -> onnx.ModelProto:
    return parse("(float[N] x) => (int64[1, M] y) { y = NonZero(x) }")


def saved(model: onnx.ModelProto, path: Path) -> Path:
    onnx.save(model, path)
    return path


def random(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected))


def call(*command: object, status: int = 0, **settings: Any) -> subprocess.CompletedProcess[str]:
    """Runs a program, which must end with `status`."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def python(*arguments: object, **settings: Any) -> subprocess.CompletedProcess[str]:
    return call(sys.executable, *arguments, **settings)


def refusal(*words: str) -> pytest.RaisesExc[camshaft.Error]:
    """Expects an error whose message has all of `words`."""
    return pytest.raises(camshaft.Error, check=lambda error: all(word in str(error) for word in words))


def image_model() -> onnx.ModelProto:
    """The manual's model.onnx. It gives ones for zeros."""
    text = "(float[N, 3, H, W] x) => (float[N, 8, H, W] y) { c = Conv<pads = [1, 1, 1, 1]>(x, w)  y = Exp(c) }"
    return parse(text, w=random(8, 3, 3, 3) / 10)


def code_blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
