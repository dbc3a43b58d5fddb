"""Value types and enums. The extension calls some of these to convert its arguments and results."""

import dataclasses
import enum
import math
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from camshaft import _trt
from camshaft._addresses import array_at

__all__ = [
    "Dims",
    "Dims2",
    "Dims3",
    "Dims4",
    "DimsExprs",
    "DimsHW",
    "DynamicPluginTensorDesc",
    "FallbackString",
    "IVersionedInterface",
    "InterfaceInfo",
    "NodeIndices",
    "Permutation",
    "PluginTensorDesc",
    "SubGraphCollection",
    "TimingCacheKey",
    "TimingCacheValue",
    "Weights",
    "nptype",
    "volume",
]

DataType = _trt.DataType
DATA_TYPES = {
    "float32": DataType.FLOAT,
    "float16": DataType.HALF,
    "bfloat16": DataType.BF16,
    "int8": DataType.INT8,
    "int32": DataType.INT32,
    "int64": DataType.INT64,
    "bool": DataType.BOOL,
    "uint8": DataType.UINT8,
    "fp8": DataType.FP8,
    "int4": DataType.INT4,
    "fp4": DataType.FP4,
    "e8m0": DataType.E8M0,
}
_NUMPY_TYPES = {dtype: getattr(np, name) for name, dtype in DATA_TYPES.items() if hasattr(np, name)}
_OTHER_SIZES = {DataType.BF16: 2, DataType.FP8: 1, DataType.INT4: 0.5, DataType.FP4: 0.5, DataType.E8M0: None}


def extends(*classes: Any) -> Callable[[type], None]:
    """Adds the members of the decorated class to classes of the extension."""

    def add(members: type) -> None:
        for name, member in vars(members).items():
            for cls in classes if callable(member) or isinstance(member, property) or name[0] != "_" else ():
                setattr(cls, name, member)

    return add


def ignored(name: str) -> property:
    """A setting that is kept, and has no effect but a line in the log."""

    def write(self: Any, value: Any) -> None:
        self._ignore(name)
        vars(self)["_" + name] = value

    return property(lambda self: vars(self).get("_" + name), write)


def absent(name: str) -> Callable[..., NoReturn]:
    """A function or method that cannot work, and says so when it is called."""

    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"{name} is not supported by Camshaft. docs/tensorrt.md lists what is absent")

    return refuse


def abstract(name: str) -> Any:
    """A method that callers must override. It is there so that they can name it."""

    def refuse(self: Any, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} must override {name}")

    return refuse


def nptype(trt_type: Any) -> Any:
    if trt_type not in _NUMPY_TYPES:
        raise TypeError(f"NumPy has no type for {trt_type}")
    return _NUMPY_TYPES[trt_type]


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class Dims:
    MAX_DIMS = 8

    def __init__(self, shape: Iterable[int] = ()) -> None:
        self._sizes: list[int] | None = list(map(operator.index, shape))
        if len(self._sizes) > self.MAX_DIMS:
            raise ValueError(f"{tuple(self._sizes)} has more than {self.MAX_DIMS} dimensions")

    def _valid(self) -> list[int]:
        if self._sizes is None:
            raise ValueError("these dimensions are not valid; the log says why")
        return self._sizes

    def __len__(self) -> int:
        return len(self._valid())

    def __iter__(self) -> Iterator[int]:
        return iter(self._valid())

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self._valid())[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._valid()[index] = value

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dims):
            return self._sizes == other._sizes
        return isinstance(other, tuple | list) and self._sizes == list(other)

    def __repr__(self) -> str:
        return "(invalid)" if self._sizes is None else repr(tuple(self._sizes))


def invalid_dims() -> Dims:
    dims = Dims()
    dims._sizes = None
    return dims


class _FixedDims(Dims):
    _RANK = 0

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._RANK)
        if len(self) != self._RANK:
            raise ValueError(f"{type(self).__name__} takes {self._RANK} sizes, not {self}")


class Dims2(_FixedDims):
    _RANK = 2


class Dims3(_FixedDims):
    _RANK = 3


class Dims4(_FixedDims):
    _RANK = 4


class DimsHW(Dims2):
    def __init__(self, *sizes: Any, h: int = 0, w: int = 0) -> None:
        super().__init__(*(sizes or (h, w)))

    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


class Permutation(Dims):
    pass


class Weights:
    """Empty, an array that is not copied, or `Weights(type, ptr, count)`."""

    def __init__(self, a: Any = DataType.FLOAT, ptr: int = 0, count: int = 0, *, type: Any = None) -> None:
        if isinstance(a, DataType):
            self.dtype, self._address, self.size = type or a, int(ptr), int(count)
            return
        if not isinstance(a, np.ndarray | np.generic):
            raise TypeError(f"weights must be a NumPy array, such as trt.float32([5.0]), not {a.__class__.__name__}")
        self._array = np.asarray(a)
        if not self._array.flags.c_contiguous:
            raise ValueError("weights must be C-contiguous; pass np.ascontiguousarray(array)")
        matches = [dtype for dtype, numpy_type in _NUMPY_TYPES.items() if self._array.dtype == numpy_type]
        if not matches and self._array.dtype.name != "bfloat16":
            raise TypeError(f"weights cannot be {self._array.dtype}; convert them, as with array.astype(np.float32)")
        self.dtype = matches[0] if matches else DataType.BF16
        self._address, self.size = self._array.ctypes.data, self._array.size

    @property
    def nbytes(self) -> int:
        return math.ceil(float(self.size * self.dtype.itemsize))

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> Any:
        """A flat view, or these weights themselves if NumPy lacks their type."""
        if hasattr(self, "_array"):
            return self._array.reshape(-1)
        return array_at(self._address, self.size, nptype(self.dtype)) if self.dtype in _NUMPY_TYPES else self


def as_weights(value: Any) -> Weights:
    return value if isinstance(value, Weights) else Weights() if value is None else Weights(value)


def weights_parts(weights: Weights) -> tuple[Any, int, int]:
    return weights.dtype, weights._address, weights.size


def weights_array(dtype: Any, address: int, count: int) -> Any:
    """A copy, since the weights may not outlive their network."""
    values = Weights(dtype, address, count).numpy()
    return values.copy() if isinstance(values, np.ndarray) else values


def next_batch(calibrator: Any, names: list[str]) -> Any:
    """An address for each name, or none at the end, which a calibrator over an iterator may signal by StopIteration."""
    try:
        batch = calibrator.get_batch(names)
    except StopIteration:
        return []
    if batch is not None and 0 < len(batch) < len(names):
        raise ValueError(f"it gave {len(batch)} addresses for the inputs {names}")
    return [] if batch is None else batch


def plan_bytes(source: Any) -> Any:
    """A buffer as it is, or all that a stream reader gives."""
    if not hasattr(source, "read") or hasattr(source, "madvise"):
        return source
    pieces = []
    stream = [0] if any(cls.__name__ == "IStreamReaderV2" for cls in type(source).__mro__) else []
    while piece := bytes(source.read(1 << 24, *stream)):
        pieces.append(piece)
    return b"".join(pieces)


@dataclasses.dataclass
class PluginTensorDesc:
    dims: Dims = dataclasses.field(default_factory=Dims)
    type: Any = DataType.FLOAT
    format: Any = _trt.TensorFormat.LINEAR
    scale: float = 0


@dataclasses.dataclass
class DynamicPluginTensorDesc:
    desc: PluginTensorDesc = dataclasses.field(default_factory=PluginTensorDesc)
    min: Dims = dataclasses.field(default_factory=Dims)
    max: Dims = dataclasses.field(default_factory=Dims)
    opt: Dims = dataclasses.field(default_factory=Dims)


@dataclasses.dataclass(frozen=True)
class TimingCacheKey:
    data: bytes

    @staticmethod
    def parse(text: str) -> "TimingCacheKey":
        return TimingCacheKey(bytes.fromhex(text.removeprefix("0x")))

    def __str__(self) -> str:
        return "0x" + self.data.hex()


@dataclasses.dataclass
class TimingCacheValue:
    tacticHash: int
    timingMSec: float


@dataclasses.dataclass
class InterfaceInfo:
    kind: str
    major: int = 1
    minor: int = 0


class IVersionedInterface:
    api_language = _trt.APILanguage.PYTHON

    @property
    def interface_info(self) -> InterfaceInfo:
        """Its kind is the name of the nearest of TensorRT's classes that it derives from."""
        return InterfaceInfo(next(c.__name__ for c in type(self).__mro__ if c.__module__.startswith(__package__)))


FallbackString = str
NodeIndices = SubGraphCollection = list


class DimsExprs(list[Any]):
    def __init__(self, sizes: int | Iterable[Any] = ()) -> None:
        super().__init__([None] * sizes if isinstance(sizes, int) else sizes)


def _ordering(compare: Callable[[int, int], bool]) -> Any:
    return lambda self, other: compare(self.value, int(other))


_ENUMS: list[Any] = [cls for cls in vars(_trt).values() if isinstance(cls, enum.EnumType)]
# The extension makes an alias a member of its own, which would not equal the one that it stands for.
for _enum in _ENUMS:
    _first: dict[int, Any] = {}
    for _name, _member in _enum.__members__.items():
        _enum._member_map_[_name] = _first.setdefault(_member.value, _member)
        type.__setattr__(_enum, _name, _first[_member.value])


@extends(*_ENUMS)
class _Enum:
    __lt__, __le__, __gt__, __ge__ = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))

    def __index__(self: Any) -> Any:
        return self.value

    def __rlshift__(self: Any, other: int) -> Any:
        return other << self.value


@extends(DataType)
class _DataType:
    @property
    def itemsize(self) -> float | None:
        return np.dtype(nptype(self)).itemsize if self in _NUMPY_TYPES else _OTHER_SIZES[self]

    def __call__(self, values: Any) -> np.ndarray:
        """Camshaft's own: `trt.float32([5.0])` is an array of that type."""
        return np.array(values, nptype(self), order="C")


class Scoped:
    """TensorRT 8 programs hold objects in `with` blocks, and go on using them afterwards."""

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


extends(
    _trt.Builder,
    _trt.INetworkDefinition,
    _trt.IBuilderConfig,
    _trt.OnnxParser,
    _trt.Runtime,
    _trt.ICudaEngine,
    _trt.IExecutionContext,
    _trt.IHostMemory,
    _trt.ITimingCache,
    _trt.Refitter,
)(Scoped)


@extends(
    _trt.Builder, _trt.IBuilderConfig, _trt.IOptimizationProfile, _trt.Runtime, _trt.ICudaEngine, _trt.IExecutionContext
)
class _Settings:
    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            warnings.warn(f"Camshaft ignores {type(self).__name__}.{name}", stacklevel=2)
        object.__setattr__(self, name, value)
