"""Making engines from models and plans."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol, TypeAlias

from camshaft import _calibration, _checks, _core, _frontends
from camshaft._accuracy import Samples, read_samples
from camshaft._core import Error
from camshaft._engine import Engine
from camshaft._graph import Graph
from camshaft._images import ImageOptions, Layouts, PixelsByInput, image_options
from camshaft._info import Progress, ShapeRange

Shapes: TypeAlias = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
LogCallback: TypeAlias = Callable[[str, str], object]
ProgressCallback: TypeAlias = Callable[[Progress], object]
Bytes: TypeAlias = bytes | bytearray | memoryview

_SEVERITIES = ("verbose", "info", "warning")
_MOST_THREADS = 4096


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


@dataclass
class Options:
    """Checked options, as the extension reads them."""

    device: str
    threads: int
    tune: bool
    tactics: str | None
    cache_dir: bytes | None
    allow_fallback: bool
    log: Callable[[int, str], object]
    progress: Callable[[str, int, int], bool]
    precision: str = "fp32"
    io_precision: str | None = None
    shapes: dict[str, ShapeRange] = field(default_factory=dict)
    profiles: list[dict[str, ShapeRange]] = field(default_factory=list)
    images: ImageOptions = field(default_factory=image_options)
    disabled_passes: list[str] = field(default_factory=list)
    next_sample: Callable[[], object] | None = None
    tolerance: float | None = None
    calibration: int = 0
    ranges: dict[str, float] = field(default_factory=dict)
    layer_precisions: dict[str, str] = field(default_factory=dict)


def _log_to_logging(severity: str, message: str) -> None:
    import logging

    level = {"verbose": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}[severity]
    logging.getLogger("camshaft").log(level, "%s", message)


def _tactics(given: _checks.Path) -> str:
    is_text = isinstance(given, str) and "\n" in given
    return _checks.string("tactics", given) if is_text else _checks.text_in("tactics", given)


def _load_options(
    device: str,
    threads: int | None,
    tune: bool,
    tactics: _checks.Path | None,
    cache_dir: _checks.Path | None,
    allow_fallback: bool,
    log: LogCallback | None,
    progress: ProgressCallback | None,
) -> Options:
    for name, callback in (("log", log), ("progress", progress)):
        if callback is not None and not callable(callback):
            _checks.refuse(name, "a function", callback)
    return Options(
        device=_checks.string("device", device),
        threads=0 if threads is None else _checks.integer("threads", threads, 1, _MOST_THREADS),
        tune=bool(tune),
        tactics=None if tactics is None else _tactics(tactics),
        cache_dir=None if cache_dir is None else _checks.path("cache_dir", cache_dir),
        allow_fallback=bool(allow_fallback),
        log=lambda severity, message: (log or _log_to_logging)(_SEVERITIES[severity], message),
        # Python code even without a callback, because running it is what delivers Ctrl-C.
        progress=lambda *step: progress is None or progress(Progress(*step)) is not False,
    )


def _shape_range(what: str, given: object) -> ShapeRange:
    parts = _checks.items(what, given)
    if not any(isinstance(part, Iterable) for part in parts):
        parts = [parts] * 3
    elif len(parts) != 3:
        _checks.refuse(what, "one shape, or three: (min, opt, max)", given)
    sizes = (tuple(_checks.integer(f"each size in {what}", n) for n in _checks.items(what, part)) for part in parts)
    return ShapeRange(*sizes)


def _profile(what: str, shapes: Shapes) -> dict[str, ShapeRange]:
    return {
        _checks.string(f"each name in {what}", name): _shape_range(f'{what}["{name}"]', given)
        for name, given in _checks.by_name(what, shapes).items()
    }


def _serialize(model: Any) -> bytes:
    if isinstance(model, Bytes):
        return bytes(model)
    if type(model).__name__ != "ModelProto":
        _checks.refuse("model", "a path, ONNX bytes, an onnx.ModelProto, a camshaft.Graph or a PyTorch module", model)
    try:
        return bytes(model.SerializeToString())
    except Exception as error:
        raise Error(
            f"the model cannot be serialised ({error}); save it with external data and pass its path"
        ) from error


def _is_keras(model: object) -> bool:
    if not isinstance(model, str | os.PathLike):
        return _checks.is_keras_object(model)
    path = os.fsdecode(_checks.path("model", model))
    is_saved_model = os.path.basename(path) == "saved_model.pb" or os.path.exists(f"{path}/saved_model.pb")
    return path.lower().endswith((".keras", ".h5", ".hdf5", ".json")) or is_saved_model


def build(
    model: _checks.Path | Bytes | ModelProto | Graph | Any,
    *,
    example_inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "fp32",
    io_precision: str | None = None,
    shapes: Shapes | None = None,
    profiles: Iterable[Shapes] = (),
    input_layout: Layouts = None,
    output_layout: Layouts = None,
    model_layout: Layouts = None,
    pixels: PixelsByInput = None,
    samples: Samples | None = None,
    tolerance: float | None = None,
    calibration: str = "best",
    ranges: Mapping[str, float] | _checks.Path | None = None,
    layer_precisions: Mapping[str, str] | None = None,
    tune: bool = True,
    tactics: _checks.Path | None = None,
    threads: int | None = None,
    disabled_passes: Iterable[str] = (),
    cache_dir: _checks.Path | None = None,
    allow_fallback: bool = True,
    log: LogCallback | None = None,
    progress: ProgressCallback | None = None,
) -> Engine:
    """Optimises a model and tunes it for one device.

    Args:
        model: An ONNX file's path, its bytes, an `onnx.ModelProto`, a `Graph`, a Keras model or its file, or
            PyTorch's `nn.Module`, `ExportedProgram` or .pt2 file. Reading a .pt2 file trusts it.
        example_inputs: For a module, a tuple of its arguments or a dict of its keyword arguments.
        device: "cpu", "cuda", "cuda:1", or "auto": $CAMSHAFT_DEVICE, else a GPU if there is one, else the CPU.
        precision: The type in which an FP32 model is computed. "fp32" is true FP32.
        io_precision: The type of floating-point inputs and outputs. By default they keep the model's.
        shapes: For each dynamic input one shape, or (min, opt, max). Without it any shape runs.
        profiles: Further sets of `shapes`, each tuned apart. A run uses the first that holds its shapes.
        input_layout: "nchw" or "nhwc", by name or for all inputs of four or more axes. Shapes and samples follow it.
        output_layout: The same for outputs.
        model_layout: The model's own, where neither its layers nor its shapes show it.
        pixels: Makes those inputs uint8, with their preprocessing in the plan. One `Pixels`, or some by name.
        samples: An iterable of {name: array}, read once. int8 and fp8 calibrate on it, and `tolerance` is held on it.
        tolerance: The most error that any output may show on the samples, as `Engine.accuracy` defines it. Layers are
            widened to fit. By default int8 and fp8 hold 0.1 on up to 32 of the samples. `math.inf` widens nothing.
        calibration: How int8 ranges are chosen: "entropy", "min_max", "percentile", or the "best" for each tensor.
        ranges: Tensors' ranges by name, or the path of a TensorRT calibration cache. They stand in for samples, and
            where there are both, they come first.
        layer_precisions: Precisions for single layers, by the model's node names.
        tune: False picks tactics by cost model: no timing, and the same bytes on every build.
        tactics: Text from `Engine.tactics`, or its file. Each layer gets the tactic listed, and a miss is an error.
        threads: CPU threads. By default all that the process may use.
        disabled_passes: Names from `pass_names()`.
        cache_dir: Folder for timings and compiled kernels, or "" for none. By default $CAMSHAFT_CACHE_DIR, else the
            user's cache.
        allow_fallback: False makes it an error for a layer to run on the reference back end in place of the device.
        log: Called with "verbose", "info" or "warning" and a message. By default they go to the "camshaft" logger.
        progress: Called with a `Progress` now and then. Returning False stops the build with `Cancelled`.
    """
    options = _load_options(device, threads, tune, tactics, cache_dir, allow_fallback, log, progress)
    options.precision = _checks.string("precision", precision)
    options.io_precision = None if io_precision is None else _checks.string("io_precision", io_precision)
    options.shapes = {} if shapes is None else _profile("shapes", shapes)
    options.profiles = [_profile(f"profiles[{i}]", each) for i, each in enumerate(_checks.items("profiles", profiles))]
    options.images = image_options(input_layout, output_layout, model_layout, pixels)
    options.disabled_passes = [
        _checks.string("each disabled pass", name) for name in _checks.items("disabled_passes", disabled_passes)
    ]
    if samples is not None:
        options.next_sample = read_samples(samples)
    if tolerance is not None and not isinstance(tolerance, Real):
        _checks.refuse("tolerance", "a number", tolerance)
    options.tolerance = None if tolerance is None else float(tolerance)
    options.calibration = _calibration.method_number(calibration)
    options.ranges = {} if ranges is None else _calibration.given_ranges(ranges)
    options.layer_precisions = {
        _checks.string("each name in layer_precisions", name): _checks.string("each layer's precision", each)
        for name, each in _checks.by_name("layer_precisions", layer_precisions or {}).items()
    }
    given = [each for each in (options.shapes, *options.profiles) if each]
    if imported := _frontends.import_model(model, _frontends.Request(example_inputs, given, options.images)):
        model = imported.graph
        options.shapes = options.shapes if given else dict(imported.shapes)
    if _is_keras(model):
        from camshaft import keras

        model = keras.to_graph(model)
    if isinstance(model, Graph):
        return Engine(_core.build_graph(model._native, options), threads, model._files)
    if isinstance(model, str | os.PathLike):
        return Engine(_core.build_file(_checks.path("model", model), options), threads)
    return Engine(_core.build_bytes(_serialize(model), options), threads)


def load(
    plan: _checks.Path | Bytes,
    *,
    device: str = "auto",
    tune: bool = True,
    tactics: _checks.Path | None = None,
    threads: int | None = None,
    cache_dir: _checks.Path | None = None,
    allow_fallback: bool = True,
    log: LogCallback | None = None,
    progress: ProgressCallback | None = None,
) -> Engine:
    """Loads a plan from its path or bytes. One made for another device is tuned again, with a warning.

    The options are those of `build`.
    """
    options = _load_options(device, threads, tune, tactics, cache_dir, allow_fallback, log, progress)
    if isinstance(plan, Bytes):
        return Engine(_core.load_bytes(bytes(plan), options), threads)
    return Engine(_core.load_file(_checks.path("plan", plan), options), threads)


def pass_names() -> list[str]:
    """The optimisation passes that `disabled_passes` can turn off."""
    return _core.pass_names()
