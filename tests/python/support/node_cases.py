"""Runs the node tests of the installed onnx package, with every graph input left a run-time input."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import camshaft
from camshaft import onnx_backend

PLAIN_TYPES = {
    getattr(onnx.TensorProto, name)
    for name in (
        *("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
        *("FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"),
    )
}
# The only layers that may run on the reference back end.
MAY_FALL_BACK = {"determinant", "unique"}
# These align corners to a length that is not a whole number, so the last corner is missed. ONNX Runtime and PyTorch
# take the result's real length, and so does Camshaft.
UNALIGNED_CORNERS = ("resize_downsample_scales_cubic_align_corners", "resize_downsample_scales_linear_align_corners")


@dataclass(frozen=True)
class Outcome:
    verdict: str  # "passed", "refused" or "wrong".
    detail: str = ""


@cache
def cases() -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def is_plain(case: Any) -> bool:
    """Whether all its inputs and outputs are tensors of the types that an engine takes."""
    graph = case.model.graph
    return all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in (*graph.input, *graph.output))


def is_random(case: Any) -> bool:
    """Whether its expected outputs are one draw of unseeded random numbers, which nothing can repeat."""
    return case.name.startswith("test_bernoulli")


def as_array(value: Any) -> np.ndarray:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def compare(case: Any, actual: np.ndarray, expected: np.ndarray) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{actual.dtype}{actual.shape}"
    if is_random(case):
        assert np.isin(actual, (0, 1)).all()
    elif expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        # ONNX's own runner allows bfloat16 this much.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol)


def with_dynamic_sizes(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each size above 1 of a floating-point input is a dimension of its own."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for value in copy.graph.input:
        tensor = value.type.tensor_type
        if tensor.elem_type == onnx.TensorProto.FLOAT:
            for axis, size in enumerate(tensor.shape.dim):
                if size.dim_value > 1:
                    size.dim_param = f"{value.name}{axis}"
    return copy


def run(case: Any, dynamic: bool = False, device: str = "auto") -> Outcome:
    try:
        model = onnx_backend.prepare(with_dynamic_sizes(case.model) if dynamic else case.model, device, tune=False)
        for inputs, outputs in case.data_sets:
            for actual, expected in zip(model.run(list(map(as_array, inputs))), outputs, strict=True):
                compare(case, actual, as_array(expected))
        fallbacks = {layer.kind for layer in model.engine.layers() if layer.fallback} - MAY_FALL_BACK
        assert not fallbacks, f"these layers ran on the reference: {fallbacks}"
    except camshaft.Error as error:
        return Outcome("refused", str(error))
    except AssertionError as error:
        return Outcome("wrong", str(error))
    return Outcome("passed")
