"""Files that appear whole or not at all, and the optional packages that read and write them."""

import importlib
import io
import secrets
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    """Writes every file beside its target first, so that a failure to write one leaves all the old ones."""
    drafts = {path: path.with_name(f".{secrets.token_hex(8)}.part") for path in contents}
    try:
        for path, content in contents.items():
            if path.is_dir():
                raise Error(f"cannot write {path}: it is a folder")
            drafts[path].write_bytes(content)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()
