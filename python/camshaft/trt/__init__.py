"""TensorRT's Python interface over Camshaft, with the names of releases 8, 10 and 11 at once."""

import os
import sys
from typing import Any

import camshaft
from camshaft import _trt
from camshaft.trt import _builder, _callbacks, _network, _plugins, _runtime, _values

__version__ = os.environ.get("CAMSHAFT_TRT_VERSION") or ".".join(map(str, _trt.VERSION))
camshaft_version = camshaft.__version__

_names: dict[str, Any] = {
    name: value
    for name, value in vars(_trt).items()
    if isinstance(value, type) and not name.startswith(("_", "Native"))
}
for _module in (_values, _callbacks, _network, _builder, _runtime, _plugins):
    _names |= {name: getattr(_module, name) for name in _module.__all__}
_names |= (
    _values.DATA_TYPES | _network.LAYER_CLASSES | {"ResizeMode": _trt.InterpolationMode, "SliceMode": _trt.SampleMode}
)
globals().update(_names)
__all__ = [*_names, "install"]

tensorrt = sys.modules[__name__]


def install() -> None:
    """Makes `import tensorrt` give this module, in this process."""
    other = sys.modules.get("tensorrt", tensorrt)
    if other is not tensorrt:
        raise camshaft.Error("another tensorrt has already been imported; call camshaft.trt.install() before that")
    sys.modules["tensorrt"] = sys.modules["tensorrt.tensorrt"] = tensorrt


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Camshaft's tensorrt has no attribute {name!r}; docs/tensorrt.md lists what is absent")
