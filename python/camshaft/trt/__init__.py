"""TensorRT's Python interface over Camshaft, with the names of releases 8, 10 and 11 at once."""

import ctypes
import os
import sys
from pathlib import Path
from typing import Any

import camshaft
from camshaft import _trt
from camshaft.trt import _absent, _builder, _callbacks, _network, _plugins, _registry, _runtime, _values, plugin

__version__ = os.environ.get("CAMSHAFT_TRT_VERSION") or ".".join(map(str, _trt.VERSION))
camshaft_version = camshaft.__version__

_names: dict[str, Any] = {
    name: value
    for name, value in vars(_trt).items()
    if isinstance(value, type) and not name.startswith(("_", "Native"))
}
for _module in (_values, _callbacks, _network, _builder, _runtime, _plugins, _registry, _absent):
    _names |= {name: getattr(_module, name) for name in _module.__all__}
_names |= (
    _values.DATA_TYPES | _network.LAYER_CLASSES | {"ResizeMode": _trt.InterpolationMode, "SliceMode": _trt.SampleMode}
)
globals().update(_names)
__all__ = [*_names, "install", "plugin"]

tensorrt = sys.modules[__name__]


def install() -> None:
    """Makes `import tensorrt` give this module, and TensorRT's libraries load as Camshaft's, in this process."""
    other = sys.modules.get("tensorrt", tensorrt)
    if other is not tensorrt:
        raise camshaft.Error("another tensorrt has already been imported; call camshaft.trt.install() before that")
    sys.modules["tensorrt"] = sys.modules["tensorrt.tensorrt"] = tensorrt
    sys.modules["tensorrt.plugin"] = plugin
    folder = Path(os.fsdecode(_trt.LIBRARY)).parent / "camshaft/tensorrt/lib"
    for name in "libnvinfer_loader.so", "libnvinfer_plugin.so", "libnvonnxparser.so":
        ctypes.CDLL(str(folder / name))


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Camshaft's tensorrt has no attribute {name!r}; docs/tensorrt.md lists what is absent")
