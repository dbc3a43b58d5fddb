"""Plans as Ray Serve applications that speak the Open Inference Protocol. Only deploying them imports Ray."""

from camshaft.serving._cluster import serve
from camshaft.serving._settings import Settings

__all__ = ["Settings", "serve"]
