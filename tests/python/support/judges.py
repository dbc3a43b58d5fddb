"""Small ONNX models, judged by ONNX Runtime."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import camshaft


def session(model: onnx.ModelProto | str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    source = model if isinstance(model, str) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float = 1e-5) -> None:
    """Floats may differ by `tolerance` times the largest finite one that is expected."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_agrees(
    model: onnx.ModelProto, *feeds: dict[str, Any], tolerance: float = 1e-5, **options: Any
) -> camshaft.Engine:
    """Builds the model once, and runs it on each set of inputs."""
    engine, judge = camshaft.build(model, tune=False, allow_fallback=False, **options), session(model)
    for inputs in feeds:
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        for actual, expected in zip(engine.run(arrays).values(), judge.run(None, arrays), strict=True):
            assert_close(actual, expected, tolerance)
    return engine


def one_node(
    operator: str,
    inputs: list[Any],
    outputs: int = 1,
    opset: int = 21,
    dynamic: tuple[int, ...] = (),
    **attributes: Any,
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """A model and its inputs. Arrays are run-time inputs, lists are constants, and None skips an input.

    The axes in `dynamic` of the first input are left unknown.
    """
    domain, _, operator = operator.rpartition(".")
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    feeds, declared, constants = {}, [], []
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, list):
            array = np.array(value)
            constants.append(onnx.numpy_helper.from_array(np.float32(array) if array.dtype == float else array, name))
        elif value is not None:
            array = feeds[name] = np.asarray(value)
            shape = [f"d{i}" if name == "in0" and i in dynamic else size for i, size in enumerate(array.shape)]
            declared.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
    results = [f"out{i}" for i in range(outputs)]
    node = helper.make_node(operator, names, results, "node", domain=domain, **attributes)
    graph = helper.make_graph(
        [node], "one", declared, list(map(helper.make_empty_tensor_value_info, results)), constants
    )
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def check_node(operator: str, *inputs: Any, tolerance: float = 1e-5, **settings: Any) -> camshaft.Engine:
    return assert_agrees(*one_node(operator, list(inputs), **settings), tolerance=tolerance)


def run_node(operator: str, *inputs: Any, **settings: Any) -> list[np.ndarray]:
    model, feeds = one_node(operator, list(inputs), **settings)
    return list(camshaft.build(model, tune=False, allow_fallback=False).run(feeds).values())
