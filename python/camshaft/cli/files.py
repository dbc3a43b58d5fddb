"""Arrays and labels in files."""

import functools
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import camshaft
from camshaft import Error, _checks, _dtypes, _output
from camshaft.cli.images import Preprocessing

Arrays = dict[str, NDArray[Any]]

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff")
_SAMPLE_SUFFIXES = (".npy", ".npz", *_IMAGE_SUFFIXES, ".ppm", ".pgm", ".pbm", ".pnm")


def _is_numpy_file(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in (".npy", ".npz") or file.read(6).startswith((b"\x93NUMPY", b"PK"))


def _load(path: Path) -> NDArray[Any] | Arrays:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return {name: loaded[name] for name in loaded.files}
    except Exception as error:  # NumPy, zipfile and zlib each have their own kinds.
        cause = "it is text, a pickle or an array of objects" if "pickle" in str(error) else str(error)
        raise Error(f"{path} is not a readable .npy or .npz file of numbers: {cause}") from None


def _split(given: str, names: list[str]) -> tuple[str | None, Path]:
    """NAME=FILE or FILE. Either part may itself hold "="."""
    for at in (i for i, c in enumerate(given) if c == "="):
        if given[:at].strip() in names:
            path = given[at + 1 :]
            return given[:at].strip(), Path(path if Path(path).exists() else path.strip()).expanduser()
    if "=" in given and not Path(given).exists():
        raise Error(f'--input {given}: the model has no input "{given.partition("=")[0]}"; it has {", ".join(names)}')
    return None, Path(given)


def _is_unnamed(content: Arrays) -> bool:
    """Whether it is the one array of `numpy.savez(file, x)`."""
    return list(content) == ["arr_0"]


def _by_input(content: Arrays, names: list[str]) -> Arrays:
    return {names[0]: content["arr_0"]} if _is_unnamed(content) and len(names) == 1 else content


def input_paths(options: list[str] | None) -> Iterator[Path]:
    """Each file that an `--input` could mean, before the model's names are known."""
    for given in options or []:
        for start in (0, *(at + 1 for at, c in enumerate(given) if c == "=")):
            for text in {given[start:], given[start:].strip()}:
                yield Path(os.path.expanduser(text))


def read_inputs(options: list[str], engine: camshaft.Engine, preprocessing: Preprocessing) -> Arrays:
    """Reads each `--input`. Several images for one input make a batch."""
    infos = {info.name: info for info in engine.inputs}
    found: list[tuple[str, NDArray[Any]]] = []
    images: dict[str, list[Path]] = {}
    for given in options:
        name, path = _split(given, list(infos))
        content = _load(path) if _is_numpy_file(path) else None
        if isinstance(content, dict) and name is None:
            found += _by_input(content, list(infos)).items()
            continue
        if name is None and len(infos) != 1:
            raise Error(f"--input {given}: write NAME=FILE, where NAME is one of {', '.join(infos) or 'no inputs'}")
        name = name or next(iter(infos))
        if content is None:
            images.setdefault(name, []).append(path)
        elif not isinstance(content, dict):
            found.append((name, content))
        elif name in content or len(content) == 1:
            found.append((name, content.get(name, next(iter(content.values())))))
        else:
            raise Error(f'{path} has no array "{name}"; it has {", ".join(content) or "none"}')
    found += ((name, preprocessing.batch(paths, infos[name])) for name, paths in images.items())

    arrays: Arrays = {}
    for name, array in found:
        if name in arrays:
            raise Error(f'input "{name}" is given twice; only images can be repeated, to make a batch')
        arrays[name] = array
    return arrays


def sample_files(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    visible = (p for p in place.rglob("*") if not any(part.startswith(".") for part in p.relative_to(place).parts))
    paths = sorted(p for p in visible if p.is_file() and p.suffix.lower() in _SAMPLE_SUFFIXES)
    if not paths:
        raise Error(f"{place} holds no samples; give it files that end in {', '.join(_SAMPLE_SUFFIXES)}")
    return paths


def read_samples(
    place: Path, inputs: Callable[[], Sequence[camshaft.TensorInfo]], preprocessing: Preprocessing
) -> Iterator[camshaft.Sample]:
    """Each array or image file under a folder, one at a time. Other files are passed over."""
    infos = functools.cache(inputs)
    for path in sample_files(place):
        if _is_numpy_file(path):
            content = _load(path)
            arrays = content if isinstance(content, dict) else {"": content}
            if _is_unnamed(arrays):
                arrays = _by_input(arrays, [info.name for info in infos()])
        elif len(infos()) == 1:
            arrays = {"": preprocessing.batch([path], infos()[0])}
        else:
            raise Error(f"{path} can fill one input, but the model has {len(infos())}; give .npz files")
        yield camshaft.Sample(arrays, str(path))


def write_outputs(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    # The file format has no names for bfloat16 and the 8-bit floats.
    arrays = {n: a.astype(np.float32) if a.dtype.name in _dtypes.FROM_ML_DTYPES else a for n, a in arrays.items()}
    if path.suffix == ".npy":
        if len(arrays) != 1:
            raise Error(f"{path} can hold one array, but the model has {len(arrays)} outputs; name a .npz file")
        np.save(stream := io.BytesIO(), next(iter(arrays.values())))
        content = stream.getvalue()
    else:
        content = _output.npz(arrays)
    _output.replace_files({path: content})


def read_labels(path: Path) -> list[str]:
    """One label a line."""
    return [label for line in _checks.text_in("labels", path).splitlines() if (label := line.strip())]
