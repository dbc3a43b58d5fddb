"""PyTorch models as engines, and engines as PyTorch modules. It needs the `torch` extra.

`camshaft.build` takes a module, an exported program or a .pt2 file, and `torch.compile` finds the back end by the name
"camshaft". The converters are in `_converters`, and the back end in `_compile`.
"""

from camshaft._core import Error

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise Error(f'PyTorch models need the module {error.name}; run: pip install "camshaft[torch]"') from None

from camshaft.torch._compile.backend import backend
from camshaft.torch._module import EngineModule, as_module

__all__ = ["EngineModule", "as_module", "backend"]
