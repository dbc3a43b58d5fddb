"""Reads Keras's files with h5py alone, and live models. Nothing that a file stores is ever run."""

import io
import json
import os
import re
import sys
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from camshaft import _checks, _output
from camshaft._core import Error
from camshaft.keras import _live
from camshaft.keras._description import LISTS, PROJECTIONS, WRAPPERS, Layer, Model, Version, describe
from camshaft.weights import Array

_HDF5 = b"\x89HDF\r\n\x1a\n"
_UNRECORDED_VERSION = "3.15"  # Keras 3's JSON has none.
_EXPORT = 'load it in Keras and call model.save("model.keras")'
# The order in which a layer's parts hold its weights. Other parts follow by name.
_PARTS = tuple(f"{name}_dense" for name in PROJECTIONS)

_LIST_GROUPS = ("layers", "cells", "_pipeline_layers", "_layer_checkpoint_dependencies")


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def parse_version(version: Any) -> Version:
    major, minor = re.findall(r"[0-9]+", _text(version))[:2]
    return int(major), int(minor)


def _open_hdf5(file: Any) -> Any:
    h5py = _output.optional("h5py")
    root = h5py.File(file, "r")
    if root.visititems_links(lambda _, link: isinstance(link, h5py.ExternalLink) or None):
        root.close()
        raise Error("it links to other files, which Keras never writes")
    return root


def _array(dataset: Any) -> Array:
    if dataset.external or dataset.is_virtual:
        raise Error(f"{dataset.name} is stored in another file, which Keras never does")
    array = np.asarray(dataset[()])
    if array.dtype.kind == "V" and array.itemsize == 2:  # How HDF5 holds bfloat16.
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array


def _snake_case(kind: str) -> str:
    name = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", kind))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower()


def _variables(group: Any) -> list[Array]:
    """A layer's own, then those of its parts."""
    own = group.get("vars", {})
    arrays = [_array(own[key]) for key in (["idf_weights"] if "idf_weights" in own else map(str, range(len(own))))]
    parts = {name.lstrip("_"): group[name] for name in group if name != "vars"}
    for name in sorted(parts, key=lambda name: (_PARTS.index(name) if name in _PARTS else len(_PARTS), name)):
        arrays += [] if name == "seed_generator" else _variables(parts[name])
    return arrays


def _attach_by_class(layer: Layer, group: Any, seen: dict[tuple[str, str], Layer], assets: Any) -> None:
    """The layout of .keras and .weights.h5 files, where a layer's group is named by its class and a count."""
    if group is None:
        # A layer that several models share is stored once.
        if earlier := seen.get((layer.kind, layer.name)):
            layer.weights, layer.layers = earlier.weights, earlier.layers
        return
    seen[layer.kind, layer.name] = layer
    if layer.is_model or (layer.layers and layer.kind in LISTS):
        layers: Any = next((group[name] for name in _LIST_GROUPS if name in group), {})
        counts: Counter[str] = Counter()
        for each in (each for each in layer.layers if not each.is_operation):
            name = _snake_case(each.kind)
            # Early versions counted each layer twice.
            step = 2 if layer.is_model and "layers" not in group else 1
            _attach_by_class(each, layers.get(f"{name}_{counts[name] * step}" if counts[name] else name), seen, assets)
            counts[name] += 1
    elif layer.layers:
        for each, name in zip(layer.layers, WRAPPERS[layer.kind], strict=True):
            _attach_by_class(each, group.get(name), seen, assets)
    else:
        layer.weights = _variables(group)
        if layer.kind == "IntegerLookup" and assets is not None:
            words = assets / group.name.lstrip("/") / "vocabulary.txt"
            layer.vocabulary = words.read_text().split() if words.exists() else None


def _listed(group: Any, attribute: str) -> list[str]:
    """A long list is stored in numbered pieces."""
    names = list(group.attrs.get(attribute, []))
    piece = 0
    while f"{attribute}{piece}" in group.attrs:
        names += list(group.attrs[f"{attribute}{piece}"])
        piece += 1
    return [_text(name) for name in names]


def _share_out(layer: Layer, weights: list[tuple[str, Array]]) -> None:
    """A nested model's weights are one list, the trainable ones first, so their paths must say whose they are."""
    if layer.quantization[0] in ("int8", "int4", "ternary") and weights and weights[0][0].endswith("bias"):
        weights = [weights[1], weights[0], *weights[2:]]  # A quantised kernel is not trainable.
    if not layer.layers:
        layer.weights = [array for _, array in weights]
    elif layer.kind == "SpectralNormalization":  # It lists the kernel too, and a vector that only training uses.
        _share_out(layer.layers[0], [item for item in dict(weights).items() if "vector_u" not in item[0]])
    elif layer.kind == "StackedRNNCells":
        for cell in layer.layers:
            count = 3 if cell.config.get("use_bias", True) else 2
            cell.weights, weights = [array for _, array in weights[:count]], weights[count:]
    elif layer.kind in WRAPPERS:
        share = len(weights) // len(layer.layers)
        for index, each in enumerate(layer.layers):
            _share_out(each, weights[index * share : (index + 1) * share])
    else:
        owners = {part.name: each for each in layer.layers for part in each.walk()}
        owners |= {each.name: each for each in layer.layers}
        shares: dict[Layer, list[tuple[str, Array]]] = {each: [] for each in layer.layers}
        for path, array in weights:
            found = [(at, -len(name), name) for name in owners if (at := f"/{path}".find(f"/{name}/")) >= 0]
            if not found:
                raise Error(f"no layer of {layer} owns the weight {path!r}; {_EXPORT}")
            shares[owners[min(found)[2]]].append((path, array))
        for each, share_of_each in shares.items():
            _share_out(each, share_of_each)


def _attach(root: Layer, file: Any, assets: Any = None) -> None:
    file = file.get("model_weights", file)
    names = _listed(file, "layer_names")
    if not names:
        _attach_by_class(root, file, {}, assets)
        return
    layers = {layer.name: layer for layer in root.layers}
    # An old Sequential model records no name of its own, so one inside another is known only by its place.
    unnamed = [
        layer for layer in root.layers if layer.is_model and "name" not in layer.config and layer.name not in names
    ]
    others = [name for name in names if name not in layers and _listed(file[name], "weight_names")]
    layers |= dict(zip(others, unnamed, strict=False))
    for name in names:
        weights = [(path, _array(file[name][path])) for path in _listed(file[name], "weight_names")]
        if weights and name not in layers:
            raise Error(f"there are weights for a layer {name!r}, which the architecture lacks")
        if weights:
            _share_out(layers[name], weights)


def _from_json(text: str | bytes, version: Any = None, training: Any = None) -> Model:
    entry = json.loads(text)
    saved_by = parse_version(entry.get("keras_version") or version or _UNRECORDED_VERSION)
    if saved_by[0] not in (2, 3):
        raise Error(f"it was written by Keras {saved_by[0]}, and only 2 and 3 are read")
    return Model(describe(entry), saved_by, training or entry.get("compile_config") or {})


def _read_archive(archive: Any) -> Model:
    """`archive` is the root of a .keras file, or the folder of an unzipped one."""
    version = json.loads((archive / "metadata.json").read_bytes())["keras_version"]
    model = _from_json((archive / "config.json").read_bytes(), version)
    if not (archive / "model.weights.h5").exists():
        raise Error("it holds no model.weights.h5; save it again, without max_shard_size")
    with _open_hdf5(io.BytesIO((archive / "model.weights.h5").read_bytes())) as file:
        _attach(model.root, file, archive / "assets")
    return model


def _read_hdf5(path: Path) -> Model:
    with _open_hdf5(path) as file:
        if "model_config" not in file.attrs:
            raise Error(
                'it holds weights but no architecture; call model.save("model.keras") in Keras, '
                "or give a file of model.to_json() as the model and this one as its weights"
            )
        training = json.loads(file.attrs.get("training_config", "{}"))
        model = _from_json(file.attrs["model_config"], file.attrs.get("keras_version"), training)
        if _text(file.attrs.get("backend", "")) == "theano" and any("Conv" in x.kind for x in model.root.walk()):
            raise Error(f"it was saved with Theano, whose convolutions differ; {_EXPORT}")
        _attach(model.root, file)
        return model


def _read_path(path: Path, weights: _checks.Path | None) -> Model:
    if (path / "saved_model.pb").exists() or path.name == "saved_model.pb":
        raise Error(f"it is a TensorFlow SavedModel, which records operators and not layers; {_EXPORT}")
    head = b""
    if not path.is_dir():
        with path.open("rb") as file:
            head = file.read(4096)
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        if b'"ir_version"' in head or b'"irVersion"' in head:
            raise Error('it is ONNX in a text format; make it binary with onnx.save(onnx.load(path), "model.onnx")')
        if weights is None:
            raise Error(
                "it is an architecture alone; name its weights too, with --weights, or weights= in camshaft.keras"
            )
        model = _from_json(path.read_bytes())
        with _open_hdf5(Path(weights)) as stored:
            _attach(model.root, stored)
        return model
    if weights is not None:
        raise Error("separate weights go only with a JSON architecture")
    if path.is_dir():
        return _read_archive(path)
    if head.startswith(_HDF5):
        return _read_hdf5(path)
    if not head.startswith(b"PK"):
        raise Error("it is not a .keras archive, an HDF5 file or a JSON architecture")
    with zipfile.ZipFile(path) as archive:
        return _read_archive(zipfile.Path(archive))


def _read_live(live: Any, example_inputs: Any) -> Model:
    text = json.dumps(_live.entry_of(live)) if _live.is_traceable(live) else live.to_json()
    model = _from_json(text, getattr(sys.modules.get("keras"), "__version__", None))
    if not model.training and (getattr(live, "compiled", False) or getattr(live, "_is_compiled", False)):
        model.training = live.get_compile_config() or {}
    _live.attach(model.root, live)
    if model.root.live is not None and not model.root.is_model:
        model.root.inputs = _live.inputs_of_subclass(live, example_inputs)
    return model


def _backend() -> str:
    """As Keras decides it, but for its settings file."""
    backend = getattr(sys.modules.get("keras"), "backend", None)
    return str(backend.backend()) if backend else os.environ.get("KERAS_BACKEND", "tensorflow")


def _data_format(root: Layer, is_live: bool) -> str | None:
    """Keras's own setting for a live model. For a file, that which its layers took from the setting."""
    backend = getattr(sys.modules.get("keras"), "backend", None)
    current: str | None = backend.image_data_format() if backend else None
    if is_live:
        return current
    recorded = {layer.config.get("data_format") for layer in root.walk()} - {None}
    if len(recorded) == 1:
        return str(recorded.pop())
    return current if current == "channels_first" else None  # The default setting says nothing of a file.


def files_read(source: Any, weights: _checks.Path | None) -> list[Path]:
    places = (place for place in (source, weights) if isinstance(place, str | os.PathLike))
    return [file for place in places for file in _output.files_of_model(place)]


def read(source: Any, weights: _checks.Path | None = None, example_inputs: Any = None) -> Model:
    is_live = _checks.is_keras_object(source)
    if not is_live and not isinstance(source, str | os.PathLike):
        _checks.refuse("source", "a path or a Keras model", source)
    what = "the Keras model" if is_live else str(source)
    try:
        if is_live and weights is not None:
            raise Error("separate weights go only with a JSON architecture")
        model = _read_live(source, example_inputs) if is_live else _read_path(Path(source), weights)
        if not model.root.is_model and model.root.live is None:
            raise Error(
                f"{model.root} is a subclass, whose call() is code; load it in Keras 3 and pass the model itself, "
                "or rebuild it as a Functional model"
            )
        if model.root.is_model and example_inputs is not None:
            raise Error(f"example_inputs is for a subclassed model, and {model.root} declares its own inputs")
        model.backend = _backend()
        model.data_format = _data_format(model.root, is_live)
    except Error as error:
        raise Error(f"cannot read {what}: {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise Error(f"cannot read {what}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib, json and h5py each have their own kinds.
        raise Error(f"cannot read {what}: it is damaged or incomplete ({type(error).__name__}: {error})") from error
    return model
