"""Layers that adjust an image's contrast at inference too."""

from typing import Any

from camshaft.keras import _arrays as arrays
from camshaft.keras._arrays import apply, clip, where
from camshaft.keras._call import Call, converts
from camshaft.keras._layers.resizing import on_images
from camshaft.keras._network import Tensor

_LEVELS = 256


@converts("AutoContrast")
def _auto_contrast(call: Call, x: Tensor) -> Any:
    """Keras stretches over axes 1 and 2 whatever the data format, and leaves a flat channel alone."""
    call.ignore("data_format", "bounding_box_format")
    black, white = call.get("value_range", [0, 255])
    images = call.floats(x[None] if x.ndim == 3 else x)
    low, high = arrays.smallest(images, [1, 2], keepdims=True), arrays.largest(images, [1, 2], keepdims=True)
    y = where(high > low, (images - low) / (high - low) * (white - black) + black, images)
    return y[0] if x.ndim == 3 else y


def _tone_curves(call: Call, levels: Tensor, grid: list[int], tile: list[Any]) -> Tensor:
    """Each tile's clipped cumulative histogram, flattened from [batch, rows, columns, channels, levels]."""
    network, (batch, _, _, channels), pixels = call.network, levels.lengths(), tile[0] * tile[1]
    tiles = _tile_number(levels, arrays.positions(levels, 1) // tile[0], arrays.positions(levels, 2) // tile[1], grid)
    places = arrays.merge_axes(tiles * _LEVELS + levels, 0, 4)
    empty = arrays.full(network, [batch * grid[0] * grid[1] * channels * _LEVELS], 0.0)
    counts = arrays.scatter_rows(empty, places, arrays.full(network, places.lengths(), 1.0), "add")
    counts = arrays.reshape(counts, [batch * grid[0] * grid[1] * channels, _LEVELS])
    if (limit := call.get("clip_limit")) > 0:
        most = limit * pixels / _LEVELS
        kept = apply("minimum", counts, most // 1 if call.backend == "torch" else most)  # That one counts in integers.
        counts = kept + arrays.total(counts - kept, 1, keepdims=True) / _LEVELS
    below = arrays.cumsum(counts, 1)
    spread = pixels - below[:, :1]
    curves = (below - below[:, :1]) * 255.0 / where(apply("equal", spread, 0), 1.0, spread)
    return arrays.merge_axes(clip(curves, 0.0, 255.0), 0, 2)


def _tile_number(x: Tensor, row: Any, column: Any, grid: list[int]) -> Any:
    return ((arrays.positions(x, 0) * grid[0] + row) * grid[1] + column) * x.length(3) + arrays.positions(x, 3)


def _neighbours(x: Tensor, axis: int, tile: Any, count: int) -> list[tuple[Any, Any]]:
    """The two tiles whose centres are nearest to each pixel along an axis, and their weights."""
    place = arrays.positions(x, axis) / tile - 0.5
    before = apply("floor", place)
    shares = (1 - (place - before), place - before)
    return [(arrays.cast(clip(before + step, 0, count - 1), "int64"), share) for step, share in enumerate(shares)]


@converts("ContrastLimitedAdaptiveHistogramEqualization")
def _adaptive_equalization(call: Call, x: Tensor) -> Tensor:
    call.ignore("bounding_box_format")
    (black, white), grid = call.get("value_range", [0, 255]), call.sizes("tile_grid_size", 2)

    def compute(x: Tensor) -> Any:
        if (black, white) != (0, 255):
            x = (x - black) / (white - black) * 255.0
        lengths = x.lengths()[1:3]
        tile = [(length + count - 1) // count for length, count in zip(lengths, grid, strict=True)]
        pads = [(0, size * count - length) for size, count, length in zip(tile, grid, lengths, strict=True)]
        levels = arrays.cast(clip(x, 0.0, 255.0), "int64")
        curves = _tone_curves(call, arrays.pad(levels, [(0, 0), *pads, (0, 0)], "symmetric"), grid, tile)
        y = sum(
            arrays.take(curves, _tile_number(x, row, column, grid) * _LEVELS + levels, 0) * row_share * column_share
            for row, row_share in _neighbours(x, 1, tile[0], grid[0])
            for column, column_share in _neighbours(x, 2, tile[1], grid[1])
        )
        return y / 255.0 * (white - black) + black

    return arrays.cast(on_images(call, call.floats(x), compute), x.dtype)
