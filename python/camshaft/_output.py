"""Files that appear whole or not at all, and the optional packages that read and write them."""

import importlib
import io
import os
import zipfile
from collections.abc import Iterable, Mapping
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


def files_of_model(model: _checks.Path) -> list[Path]:
    """The absolute paths of a model's file and its external weights, or of what a model's folder holds."""
    if Path(model).is_dir():
        return list(Path(model).absolute().iterdir())
    return [Path(os.fsdecode(file)) for file in _core.files_of_model(_checks.path("model", model))]


def require_separate(written: Iterable[_checks.Path], read: Iterable[_checks.Path]) -> None:
    """Refuses to write over a file that the result is made from, under any name or link."""
    targets = [_checks.path("the file to write", path) for path in written]
    _core.require_separate_files(targets, [os.fsencode(path) for path in read])


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """A kill or a full disk leaves each old file whole, and none is replaced until all are written."""
    _core.save_files({_checks.path("the file to write", path): content for path, content in contents.items()})
