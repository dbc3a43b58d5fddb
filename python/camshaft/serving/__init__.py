"""Serving plans with the Open Inference Protocol, on Ray Serve or Triton. Only deploying on Ray imports it."""

from camshaft.serving._cluster import serve
from camshaft.serving._settings import Settings
from camshaft.serving._triton import write_triton_repository

__all__ = ["Settings", "serve", "write_triton_repository"]
