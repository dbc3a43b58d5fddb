"""Layers that turn numbers into categories, and categories into vectors."""

from typing import Any

import numpy as np

from camshaft._core import Error
from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, where
from camshaft.keras._call import Call, converts
from camshaft.keras._hashes import crossed_bucket, hash_bucket
from camshaft.keras._network import Tensor

_HASHING = ("Hashing", "HashedCrossing")


def _encoded(call: Call, indices: Tensor, count: int, default: str) -> Tensor:
    mode = call.choice("output_mode", default, "one_hot", "multi_hot", "count", "tf_idf")
    if mode == "int":
        return arrays.cast(indices, "int32" if call.layer.kind in _HASHING and call.layer.dtype == "int32" else "int64")
    if mode == "one_hot":
        return arrays.one_hot(indices[..., 0] if indices.ndim > 1 and indices.shape[-1] == 1 else indices, count)
    hot, axis = arrays.one_hot(indices, count), min(indices.ndim - 1, 1)
    if (weights := call.get("count_weights", None)) is not None:
        hot = hot * arrays.as_tensor(call.network, weights)[..., None]
    y = arrays.largest(hot, axis) if mode == "multi_hot" else arrays.total(hot, axis)
    return y * call.weight(count) if mode == "tf_idf" else y


@converts("CategoryEncoding")
def _category_encoding(call: Call, x: Tensor) -> Tensor:
    return _encoded(call, x, call.get("num_tokens"), "multi_hot")


@converts("Discretization")
def _discretization(call: Call, x: Tensor) -> Tensor:
    if call.get("bin_boundaries", None) is None:
        raise Error("the file lacks its bins; make the layer with bin_boundaries=layer.bin_boundaries")
    call.ignore("num_bins", "epsilon")
    call.skip_weights()  # They summarise the data that it was adapted to.
    edges = np.asarray(call.get("bin_boundaries"), np.float32)
    bins = arrays.search_sorted(call.network.constant(edges), call.floats(x), right=True)
    return _encoded(call, bins, len(edges) + 1, "int")


@converts("Hashing")
def _hashing(call: Call, x: Tensor) -> Tensor:
    count, masked, salt = call.get("num_bins"), call.get("mask_value", None), call.get("salt", None)
    if masked is None or count == 1:
        return _encoded(call, hash_bucket(x, count, salt), count, "int")
    return _encoded(call, where(apply("equal", x, masked), 0, hash_bucket(x, count - 1, salt) + 1), count, "int")


@converts("HashedCrossing")
def _hashed_crossing(call: Call, features: list[Tensor]) -> Tensor:
    return _encoded(call, crossed_bucket(features, call.get("num_bins")), call.get("num_bins"), "int")


def _vocabulary(call: Call, special: list[int]) -> list[int]:
    """Without the tokens that stand for masked and unknown values."""
    given = call.get("vocabulary", call.layer.vocabulary)
    if given is None or isinstance(given, str):
        raise Error("the file lacks its vocabulary; save it as .keras, or make the layer with vocabulary=[...]")
    tokens = [int(token) for token in given]
    return tokens[len(special) :] if tokens[: len(special)] == special else tokens


@converts("IntegerLookup")
def _integer_lookup(call: Call, x: Tensor) -> Any:
    network, x = call.network, arrays.cast(x, "int64")
    call.ignore("vocabulary_dtype", "vocabulary_size", "max_tokens", "has_input_vocabulary")
    is_hashed, salt = call.choice("oov_method", "floormod", "farmhash") == "farmhash", call.get("salt", None)
    if call.get("output_mode", "int") == "tf_idf":
        call.ignore("idf_weights")  # They are its weight too.
    else:
        call.skip_weights()  # Keras 2 lists its table here.
    masked, unknown, buckets = call.get("mask_token", None), call.get("oov_token", -1), call.get("num_oov_indices", 1)
    if buckets < 1:  # Keras would stop the run at an unknown value.
        call.refuse("num_oov_indices")
    has_mask_index = masked is not None and call.get("output_mode", "int") == "int"
    special = [masked] * has_mask_index + [unknown] * buckets
    tokens = np.array(_vocabulary(call, special), np.int64)
    count = len(special) + len(tokens)
    if call.get("invert", False):
        call.choice("output_mode", "int")
        table = network.constant(np.array([*special, *tokens], np.int64))
        return where((x >= 0) & (x < count), arrays.take(table, arrays.clip(x, 0, count - 1), 0), unknown)
    table = network.constant(np.sort(tokens))
    place = apply("minimum", arrays.search_sorted(table, x, right=False), len(tokens) - 1)
    found = arrays.take(network.constant(np.argsort(tokens) + len(special)), place, 0)
    bucket = hash_bucket(x, buckets, salt) if is_hashed else x % buckets
    indices = where(apply("equal", arrays.take(table, place, 0), x), found, bucket + int(has_mask_index))
    if masked is not None:
        indices = where(apply("equal", x, masked), 0 if has_mask_index else -1, indices)
    return _encoded(call, indices, call.get("max_tokens") if call.get("pad_to_max_tokens", False) else count, "int")
