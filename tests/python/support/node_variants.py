"""ONNX's one-node tests, changed in the ways that real models differ from them. ONNX Runtime or ONNX's reference
implementation gives each variant's answer."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

import camshaft
from support import node_cases
from support.judges import session

Feeds = dict[str, np.ndarray]
OTHER_TYPES = {
    "double": onnx.TensorProto.DOUBLE,
    **{
        name: getattr(onnx.TensorProto, name.upper())
        for name in [
            "float16",
            "bfloat16",
            "bool",
            "int8",
            "int16",
            "int32",
            "int64",
            "uint8",
            "uint16",
            "uint32",
            "uint64",
        ]
    },
}
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
# Variants that are no valid models, or whose judge departs from the standard.
UNJUDGED = {
    "bitcast.* in ": "the two types differ in width",
    "(causal_conv|tensorscatter|scatternd_m.._with_element|split_variable).* when empty": "other inputs no longer fit",
    "(group|rms)_normalization.* in ": "ONNX infers the wrong output type",
    "gridsample.* in u?int": "the reference truncates its weights",
    "quantizelinear_u?int16 in float16": "the reference wraps where it should saturate",
    "reduce_prod.* in int32": "it overflows",
    "reduce_sum_square.* in uint32": "the reference widens its result",
    "resize.*linear.* in u?int": "ONNX Runtime truncates, and the reference rounds",
    "resize_downsample.*align_corners (in|with|when)": "the reference misses the last corner",
    "cast.*FLOAT8.* at": "ONNX Runtime returns the codes",
}


@dataclass(frozen=True)
class Variant:
    name: str
    model: onnx.ModelProto
    feeds: Feeds
    expected: list[np.ndarray]


def originals(per_operator: int) -> list[Any]:
    """Up to that many of each operator's cases, evenly spread."""
    by_operator: dict[str, list[Any]] = {}
    for _, case in sorted(node_cases.cases().items()):
        (node, *others) = case.model.graph.node
        if not (others or node.domain or node_cases.is_random(case)) and node_cases.is_plain(case):
            by_operator.setdefault(node.op_type, []).append(case)
    for refused in ("ImageDecoder", "MaxUnpool", "Dropout"):
        by_operator[refused] = by_operator[refused][:0]
    return [case for cases in by_operator.values() for case in cases[:: -(-len(cases) // per_operator) or 1]]


def _feeds(case: Any) -> Feeds:
    names = [value.name for value in case.model.graph.input]
    return dict(zip(names, map(node_cases.as_array, case.data_sets[0][0]), strict=True))


def _opset(case: Any) -> int:
    return case.model.opset_import[0].version


def _remade(case: Any, feeds: Feeds, opset: int | None = None) -> onnx.ModelProto:
    node = case.model.graph.node[0]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opsets = [helper.make_opsetid("", opset or _opset(case))]
    return helper.make_model(helper.make_graph([node], "one", inputs, outputs), opset_imports=opsets, ir_version=10)


def _by_runtime(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray] | None:
    try:
        return session(model).run(None, feeds)
    except Exception:  # It has no class for all of its errors.
        return None


def _by_reference(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray] | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feeds)]
    except Exception:  # It passes on whatever NumPy raises.
        return None


def with_other_types(case: Any) -> Iterator[Variant]:
    """The first input's type, where that is float32, becomes each other one that the standard allows."""
    node, feeds = case.model.graph.node[0], _feeds(case)
    schema = onnx.defs.get_schema(node.op_type, _opset(case))
    if (
        not node.input
        or not node.input[0]
        or feeds[node.input[0]].dtype != np.float32
        or any(a.HasField("g") for a in node.attribute)
    ):
        return
    parameter = schema.inputs[0].type_str
    kinds = [schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(node.input))]
    changed = {name for name, kind in zip(node.input, kinds, strict=True) if name and kind == parameter}
    for name, element_type in OTHER_TYPES.items():
        if f"tensor({name})" not in schema.inputs[0].types:
            continue
        dtype, is_float = helper.tensor_dtype_to_np_dtype(element_type), "int" not in name and name != "bool"
        typed = dict(feeds)
        for key in changed:
            whole = np.round(np.nan_to_num(feeds[key] * 2)).clip(-9, 9)
            typed[key] = np.asarray(feeds[key] if is_float else abs(whole) if "uint" in name else whole).astype(dtype)
        model = _remade(case, typed)
        if is_float:
            rounded = {key: typed[key].astype(array.dtype) for key, array in feeds.items()}
            expected = _by_reference(case.model, rounded)
        else:
            expected = _by_runtime(model, typed) or _by_reference(model, typed)
        if expected:
            yield Variant(f"{case.name} in {name}", model, typed, expected)


def with_older_opsets(case: Any) -> Iterator[Variant]:
    """The same node in each earlier version of its operator that takes it."""
    operator, feeds = case.model.graph.node[0].op_type, _feeds(case)
    versions = {
        s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name == operator and not s.domain
    }
    for opset in sorted({max(version, 7) for version in versions if version < _opset(case)}):
        model = _remade(case, feeds, opset)
        if expected := _by_runtime(model, feeds):
            yield Variant(f"{case.name} at opset {opset}", model, feeds, expected)


def with_empty_inputs(case: Any) -> Iterator[Variant]:
    """The first axis is empty, as a fixed size and as a dynamic one, in each input that shares its size."""
    feeds = _feeds(case)
    first = next(iter(feeds.values()), np.zeros(()))
    if first.ndim == 0:
        return
    emptied = {name for name, array in feeds.items() if (array.ndim, array.shape[:1]) == (first.ndim, first.shape[:1])}
    feeds |= {name: feeds[name][:0] for name in emptied}
    model = _remade(case, feeds)
    if expected := _by_reference(model, feeds):
        yield Variant(f"{case.name} when empty", _remade(case, feeds), feeds, expected)
        for value in model.graph.input:
            if value.name in emptied:
                value.type.tensor_type.shape.dim[0].dim_param = "count"
        yield Variant(f"{case.name} when empty at run time", model, feeds, expected)


def with_constant_inputs(case: Any) -> Iterator[Variant]:
    """All inputs but the first are weights, and then all are."""
    feeds = _feeds(case)
    for kept in range(min(len(feeds), 2)):
        given = dict(list(feeds.items())[:kept])
        model = _remade(case, given)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(feeds[name], name) for name in list(feeds)[kept:])
        expected = list(map(node_cases.as_array, case.data_sets[0][1]))
        yield Variant(f"{case.name} with {kept} inputs at run time", model, given, expected)


def _with_declared_outputs(variant: Variant) -> onnx.ModelProto:
    model = onnx.shape_inference.infer_shapes(variant.model)
    for value, expected in zip(model.graph.output, variant.expected, strict=True):
        kind = value.type.tensor_type.elem_type or helper.np_dtype_to_tensor_dtype(expected.dtype)
        value.CopyFrom(helper.make_tensor_value_info(value.name, kind, [None] * expected.ndim))
    return model


def fault_of(variant: Variant) -> str | None:
    if any(re.match("test_" + pattern, variant.name) for pattern in UNJUDGED):
        return None
    try:
        outputs = camshaft.build(_with_declared_outputs(variant), tune=False).run(variant.feeds).values()
        for actual, expected in zip(outputs, variant.expected, strict=True):
            assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
            if actual.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, expected, strict=True)
                continue
            narrowest = max(TOLERANCES.get(x.dtype.name, 1e-4) for x in (actual, *variant.feeds.values()))
            wanted = expected.astype(actual.dtype).astype(np.float64)
            scale = abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
            np.testing.assert_allclose(actual.astype(np.float64), wanted, rtol=0, atol=narrowest * scale)
    except (camshaft.Error, AssertionError) as error:
        return f"{variant.name}: {' '.join(str(error).split())[:300]}"
    return None
