# TensorRT's classes, as compat/tensorrt/python binds them. camshaft.trt is the interface.
from typing import Any

def __getattr__(name: str) -> Any: ...
