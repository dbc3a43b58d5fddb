"""Making engines from models."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Protocol

from camshaft import _calibration, _checks, _core, _frontends
from camshaft._accuracy import Samples, read_samples
from camshaft._core import Error
from camshaft._engine import Bytes, Engine, compile_graph
from camshaft._graph import Graph
from camshaft._images import Layouts, PixelsByInput, image_options
from camshaft._options import LogCallback, ProgressCallback, Shapes, load_options, profile


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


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


def build(
    model: _checks.Path | Bytes | ModelProto | Graph | Any,
    *,
    example_inputs: Sequence[Any] | Mapping[str, Any] | Any = None,
    converters: Mapping[str, Callable[..., Any]] | None = None,
    device: str = "auto",
    precision: str = "fp32",
    io_precision: str | None = None,
    weight_precision: str | None = None,
    skip_padding: bool = False,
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
    state: Mapping[str, str] | str | None = None,
    max_length: int | None = None,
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
        example_inputs: For a module, a tuple of its arguments or a dict of its keyword arguments. For a subclassed
            Keras model, what it is called with, as arrays or `keras.Input` objects.
        converters: For a Keras model's custom layers and activations, by the layer's name or class.
        device: "cpu", "cuda", "cuda:1", or "auto": $CAMSHAFT_DEVICE, else a GPU if there is one, else the CPU.
        precision: The type in which an FP32 model is computed. "fp32" is true FP32.
        skip_padding: Outputs are zeros at the tokens that an attention mask hides, so a GPU need not compute those.
        io_precision: The type of floating-point inputs and outputs. By default they keep the model's.
        weight_precision: "int8" or "int4" packs the weights of linear layers and embeddings. Activations stay floats.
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
        state: For each input that an output feeds in the next run, that output's name. "auto" finds key-value caches.
            An empty dict leaves even a stateful Keras layer's states as inputs and outputs.
        max_length: The capacity of state that grows. By default what `shapes` allow, or else 1,024.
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
    options = load_options(device, threads, tune, tactics, cache_dir, allow_fallback, log, progress)
    options.precision = _checks.string("precision", precision)
    options.io_precision = None if io_precision is None else _checks.string("io_precision", io_precision)
    options.skip_padding = bool(skip_padding)
    if weight_precision is not None:
        options.weight_precision = _checks.string("weight_precision", weight_precision)
    options.shapes = {} if shapes is None else profile("shapes", shapes)
    options.profiles = [profile(f"profiles[{i}]", each) for i, each in enumerate(_checks.items("profiles", profiles))]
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
    options.find_state = isinstance(state, str) and state == "auto"
    if state is not None and not options.find_state:
        if not isinstance(state, Mapping):
            _checks.refuse("state", "\"auto\", or a dict of outputs' names by their inputs'", state)
        options.state = {
            _checks.string("each input in state", name): _checks.string("each output in state", each)
            for name, each in state.items()
        }
    options.max_length = None if max_length is None else _checks.integer("max_length", max_length, 1)
    given = [each for each in (options.shapes, *options.profiles) if each]
    request = _frontends.Request(example_inputs, given, options.images, converters)
    if imported := _frontends.import_model(model, request):
        model = imported.graph
        options.shapes = options.shapes if given else dict(imported.shapes)
    if isinstance(model, Graph):
        if state != {}:
            options.state = model._state | options.state
        return compile_graph(model, options)
    if isinstance(model, str | os.PathLike):
        return Engine(_core.build_file(_checks.path("model", model), options), threads)
    return Engine(_core.build_bytes(_serialize(model), options), threads)


def pass_names() -> list[str]:
    """The optimisation passes that `disabled_passes` can turn off."""
    return _core.pass_names()
