"""Files that appear whole or not at all, and the optional packages that read and write them."""

import importlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from camshaft import _checks, _core
from camshaft._core import Error


def optional(module: str, remedy: str = '"camshaft[keras]"') -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"this needs {module.partition('.')[0]} ({error}); run: pip install {remedy}") from None


def safetensors(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    return bytes(optional("safetensors.numpy").save(dict(arrays)))


def npz(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Unlike numpy.savez, it takes any name, "file" too."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """A kill or a full disk leaves each old file whole, and none is replaced until all are written."""
    _core.save_files({_checks.path("the file to write", path): content for path, content in contents.items()})
