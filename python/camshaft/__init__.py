"""Camshaft: an inference compiler and runtime for GPUs and CPUs."""

# The public names are in `_api`, and load on first use. So the command heeds Ctrl-C before NumPy and the core load.
import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from camshaft._api import *  # noqa: F403
    from camshaft._api import __version__ as __version__
else:

    def __getattr__(name: str) -> object:
        if name in ("ort", "torch"):
            return importlib.import_module(f"camshaft.{name}")
        if not name.startswith("_") or name in ("__all__", "__version__"):
            api = importlib.import_module("camshaft._api")
            if hasattr(api, name):
                return globals().setdefault(name, getattr(api, name))
        raise AttributeError(f"module 'camshaft' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__"), "__version__"})
