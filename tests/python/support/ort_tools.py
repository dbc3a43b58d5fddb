"""Models as ONNX Runtime's optimisers and quantisers write them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

Feeds = dict[str, np.ndarray]
# Writes the second file from the first, given inputs to calibrate on.
Tool = Callable[[Path, Path, Feeds], None]


class _OneSample(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self._left = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self._left, None)


def optimise(source: Path, target: Path, _: Feeds, level: str) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def fuse_transformer(source: Path, target: Path, _: Feeds) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), opt_level=0).save_model_to_file(str(target))


# Shapes cannot be inferred past ONNX Runtime's own operators.
_FLOATS = {"DefaultTensorType": onnx.TensorProto.FLOAT}


def quantise_statically(source: Path, target: Path, feeds: Feeds, **settings: Any) -> None:
    quantization.quantize_static(source, target, _OneSample(feeds), extra_options=_FLOATS, **settings)


def quantise_dynamically(source: Path, target: Path, _: Feeds, **settings: Any) -> None:
    quantization.quantize_dynamic(source, target, extra_options=_FLOATS, **settings)


_UNSIGNED = {"activation_type": QuantType.QUInt8}
TOOLS: dict[str, Tool] = {
    "basic": partial(optimise, level="BASIC"),
    "extended": partial(optimise, level="EXTENDED"),
    "all": partial(optimise, level="ALL"),
    "transformers": fuse_transformer,
    "qoperator": partial(quantise_statically, quant_format=QuantFormat.QOperator, **_UNSIGNED),
    "qoperator_by_channel": partial(
        quantise_statically,
        quant_format=QuantFormat.QOperator,
        per_channel=True,
        weight_type=QuantType.QUInt8,
        **_UNSIGNED,
    ),
    "qdq": partial(quantise_statically, quant_format=QuantFormat.QDQ),
    "dynamic": quantise_dynamically,
    "dynamic_unsigned": partial(quantise_dynamically, weight_type=QuantType.QUInt8, per_channel=True),
}


def rewritten(source: Path, recipe: str, feeds: Feeds, folder: Path) -> Path:
    """The model after the tools that `recipe` names, such as "dynamic+all"."""
    for number, tool in enumerate(recipe.split("+")):
        target = folder / f"{number}-{tool}.onnx"
        TOOLS[tool](source, target, feeds)
        source = target
    return source


def operators_of(path: Path) -> set[str]:
    return {node.op_type for node in onnx.load(path).graph.node}
