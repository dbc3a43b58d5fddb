"""The Open Inference Protocol's messages over HTTP, with its extension for binary tensors."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from camshaft import Error, TensorInfo, _dtypes

Arrays: TypeAlias = dict[str, NDArray[Any]]
T = TypeVar("T")

VERSION = "1"
"""The one version of every model."""
HEADER_LENGTH = "inference-header-content-length"

_DATATYPES = {"bool": "BOOL", "bfloat16": "BF16"} | {
    f"{ours}{bits}": f"{theirs}{bits}"
    for ours, theirs in (("int", "INT"), ("uint", "UINT"), ("float", "FP"))
    for bits in (8, 16, 32, 64)
}
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
"""JSON has no such numbers, so they travel as these strings, as in protobuf's JSON."""
_JSON_KINDS = {dict: "an object", list: "an array", str: "a string", int: "an integer", bool: "true or false"}


class Refusal(Exception):
    """A request that is answered with an error."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Inference:
    id: str | None
    inputs: Arrays
    outputs: dict[str, bool]
    """Those to return, and whether in binary."""


def describe(tensors: Sequence[TensorInfo]) -> list[dict[str, Any]]:
    """As a model's metadata lists them."""
    for tensor in tensors:
        if tensor.dtype not in _DATATYPES:
            raise Error(f'"{tensor.name}" is {tensor.dtype}, which the Open Inference Protocol has no type for')
        _dtypes.numpy_dtype(tensor.dtype)
    return [
        {"name": t.name, "datatype": _DATATYPES[t.dtype], "shape": [-1 if isinstance(n, str) else n for n in t.shape]}
        for t in tensors
    ]


def require_size(size: int, most: int) -> None:
    if size > most:
        raise Refusal(f"the request is larger than {most} bytes; send less, or raise --max-request-mb", 413)


def decompress(body: bytes, encoding: str, most: int) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise Refusal(f"the Content-Encoding must be gzip or deflate, not {_shown(encoding)}", 415)
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header.
    try:
        body = stream.decompress(body, most + 1)
    except zlib.error as error:
        raise Refusal(f"the request is not valid {encoding}: {error}") from None
    require_size(len(body), most)
    if not stream.eof or stream.unused_data:
        raise Refusal(f"the request is not one whole {encoding} stream")
    return body


def _shown(value: object) -> str:
    text = "an object" if isinstance(value, dict) else "an array" if isinstance(value, list) else json.dumps(value)
    return text if len(text) <= 80 else text[:77] + "..."


def _field(owner: object, where: str, key: str, kind: type[T], default: T | None = None) -> T:
    if not isinstance(owner, dict):
        raise Refusal(f"{where} must be an object, not {_shown(owner)}")
    value = owner.get(key)
    value = default if value is None else value
    if value is None:
        raise Refusal(f'{where} lacks "{key}"')
    if type(value) is not kind:
        raise Refusal(f'"{key}" of {where} must be {_JSON_KINDS[kind]}, not {_shown(value)}')
    return value


def _entries(entries: list[Any], role: str, known: Sequence[TensorInfo]) -> dict[TensorInfo, dict[str, Any]]:
    by_name = {tensor.name: tensor for tensor in known}
    found = {}
    for entry in entries:
        name = _field(entry, f"an {role}", "name", str)
        if name not in by_name:
            raise Refusal(f"the model has no {role} {_shown(name)}; its {role}s are: {', '.join(by_name)}")
        if by_name[name] in found:
            raise Refusal(f'{role} "{name}" is named twice')
        for key in _field(entry, f'{role} "{name}"', "parameters", dict, {}):
            if key == "classification" or key.startswith("shared_memory"):
                raise Refusal(f'{role} "{name}" has the parameter {_shown(key)}, which is not supported')
        found[by_name[name]] = entry
    return found


def _from_json(data: list[Any], where: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Flat or nested. Nothing is truncated or wrapped, and no finite number is parsed from a string."""
    while data and all(type(item) is list for item in data):
        data = [inner for item in data for inner in item]
    allowed = {bool} if dtype.kind == "b" else {int} if dtype.kind in "iu" else {int, float}
    kinds = set(map(type, data))
    if str in kinds and float in allowed:
        data = [_NON_FINITE.get(item, item) if type(item) is str else item for item in data]
        kinds = set(map(type, data))
    if not kinds <= allowed:
        wrong = next(item for item in data if type(item) not in allowed)
        raise Refusal(f"the data of {where} holds {_shown(wrong)}, which is not {_DATATYPES[dtype.name]}")
    try:
        with np.errstate(over="raise"):
            return np.array(data, dtype)
    except (OverflowError, FloatingPointError):
        raise Refusal(f"the data of {where} holds a number outside the range of {_DATATYPES[dtype.name]}") from None


def _read_input(info: TensorInfo, entry: dict[str, Any], binary: memoryview) -> tuple[NDArray[Any], memoryview]:
    """Also returns the binary data that is left."""
    where, dtype = f'input "{info.name}"', _dtypes.numpy_dtype(info.dtype)
    if (datatype := _field(entry, where, "datatype", str)) != _DATATYPES[info.dtype]:
        raise Refusal(f"{where} must be {_DATATYPES[info.dtype]}, but is {_shown(datatype)}")
    shape = _field(entry, where, "shape", list)
    if len(shape) > 32 or not all(type(size) is int and 0 <= size < 2**40 for size in shape):
        raise Refusal(f"the shape of {where} must be up to 32 integers from 0 to 2^40")
    count, parameters = math.prod(shape), entry.get("parameters") or {}
    if "binary_data_size" in parameters:
        size = _field(parameters, where, "binary_data_size", int)
        if "data" in entry:
            raise Refusal(f'{where} has both "data" and "binary_data_size"')
        if size != count * dtype.itemsize:
            raise Refusal(f"{where} has {size} bytes, but its shape {shape} needs {count * dtype.itemsize}")
        if size > len(binary):
            raise Refusal(f"{where} has {size} bytes, but only {len(binary)} are left in the request")
        array, binary = np.frombuffer(binary[:size], dtype), binary[size:]
        if dtype.kind == "b":
            array = array.view(np.uint8) != 0
    else:
        array = _from_json(_field(entry, where, "data", list), where, dtype)
        if array.size != count:
            raise Refusal(f"{where} has {array.size} elements, but its shape {shape} needs {count}")
    try:
        return array.reshape(shape), binary
    except ValueError:  # Empty, but with other sizes whose product overflows.
        raise Refusal(f"the shape {shape} of {where} is too large") from None


def _raw_shape(info: TensorInfo, size: int, has_batch: bool) -> list[int]:
    """As in Triton, a batch has one row, and one other size may follow from the number of bytes."""
    sizes = [1 if axis == 0 and has_batch else n for axis, n in enumerate(info.shape)]
    known = [n for n in sizes if isinstance(n, int)]
    if len(sizes) - len(known) > 1:
        raise Refusal(f'input "{info.name}" has several dynamic sizes, so a raw request cannot give its shape')
    unit = math.prod(known) * _dtypes.numpy_dtype(info.dtype).itemsize
    return [n if isinstance(n, int) else size // max(unit, 1) for n in sizes]


def _read_raw(body: bytes, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], has_batch: bool) -> Inference:
    if len(inputs) != 1:
        raise Refusal(f"a raw request, which has no JSON header, needs a model of one input; this has {len(inputs)}")
    (info,) = inputs
    entry = {"datatype": _DATATYPES[info.dtype], "shape": _raw_shape(info, len(body), has_batch)}
    array, _ = _read_input(info, entry | {"parameters": {"binary_data_size": len(body)}}, memoryview(body))
    return Inference(None, {info.name: array}, {output.name: True for output in outputs})


def read_request(
    body: bytes,
    header_length: str | None,
    inputs: Sequence[TensorInfo],
    outputs: Sequence[TensorInfo],
    has_batch: bool = False,
) -> Inference:
    """Shapes are left for the engine to check. `has_batch` is whether the model's configuration shows one."""
    text = str(len(body)) if header_length is None else header_length.strip()
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= len(body)):
        raise Refusal(f"Inference-Header-Content-Length must be from 0 to {len(body)}, not {_shown(text)}")
    if header_length is not None and int(text) == 0:
        return _read_raw(body, inputs, outputs, has_batch)
    binary = memoryview(body)[int(text) :]
    try:
        request = json.loads(body[: int(text)])
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the request is not valid JSON: {error}") from None

    arrays = {}
    for info, entry in _entries(_field(request, "the request", "inputs", list), "input", inputs).items():
        arrays[info.name], binary = _read_input(info, entry, binary)
    if missing := [info.name for info in inputs if info.name not in arrays]:
        raise Refusal(f"the request lacks the inputs: {', '.join(missing)}")
    if binary:
        raise Refusal(f"the request ends with {len(binary)} bytes that belong to no input")

    parameters = _field(request, "the request", "parameters", dict, {})
    all_binary = _field(parameters, "the request", "binary_data_output", bool, False)
    asked = _entries(_field(request, "the request", "outputs", list, []), "output", outputs)
    wanted = {
        info.name: _field(entry.get("parameters") or {}, f'output "{info.name}"', "binary_data", bool, all_binary)
        for info, entry in (asked or {info: {} for info in outputs}).items()
    }
    return Inference(_field(request, "the request", "id", str, "") or None, arrays, wanted)


def _to_json(array: NDArray[Any]) -> list[Any]:
    data: list[Any] = array.ravel().tolist()
    if _dtypes.is_float(array.dtype.name):
        for position in np.flatnonzero(~np.isfinite(array)):
            data[position] = json.dumps(data[position])
    return data


def write_response(model: str, request: Inference, results: Mapping[str, NDArray[Any]]) -> tuple[bytes, dict[str, str]]:
    """The body and its headers."""
    entries, parts = [], []
    for name, is_binary in request.outputs.items():
        array = results[name]
        entry: dict[str, Any] = {"name": name, "datatype": _DATATYPES[array.dtype.name], "shape": array.shape}
        if is_binary:
            parts.append(array.tobytes())
            entries.append(entry | {"parameters": {"binary_data_size": array.nbytes}})
        else:
            entries.append(entry | {"data": _to_json(array)})
    response = {"model_name": model, "model_version": VERSION, "outputs": entries}
    text = json.dumps(response | ({"id": request.id} if request.id else {})).encode()
    if not parts:
        return text, {"content-type": "application/json"}
    return b"".join((text, *parts)), {"content-type": "application/octet-stream", HEADER_LENGTH: str(len(text))}
