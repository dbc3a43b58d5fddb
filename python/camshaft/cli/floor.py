"""The least time that a device needs for some arithmetic and some bytes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import camshaft
from camshaft import _core

_PRODUCT_ROWS, _PRODUCT_SIDE = 384, 768
_MOST_COPIED = 1 << 29


@dataclass(frozen=True)
class Floor:
    arithmetic_ms: float
    memory_ms: float

    @property
    def ms(self) -> float:
        return max(self.arithmetic_ms, self.memory_ms)


class Limits:
    """One device's limits. Each is measured when it is first needed."""

    def __init__(self, device: camshaft.DeviceInfo) -> None:
        self._device = device
        self._peaks = _core.peak_flops(device.id)
        self._rates: dict[str, float] = {}
        self._copies: dict[int, float] = {}

    def floor(self, flops: Mapping[str, float], moved_bytes: float) -> Floor:
        arithmetic = sum(count / self.rate(precision) for precision, count in flops.items())
        return Floor(arithmetic * 1e3, self._moving_ms(moved_bytes))

    def rate(self, precision: str) -> float:
        """Operations a second. Types without hardware of their own count as FP32."""
        if self._peaks:
            return self._peaks.get(precision, self._peaks["float32"])
        kind = "int8" if precision == "int8" else "float32"
        if kind not in self._rates:
            self._rates[kind] = self._product_rate(kind)
        return self._rates[kind]

    @property
    def method(self) -> str:
        if self._peaks:
            return "calculated from the multiprocessors and their top clock"
        return "measured on a large matrix product"

    def _best_ms(self, graph: camshaft.Graph, x: np.ndarray[Any, Any]) -> float:
        threads = self._device.processors if self._device.id == "cpu" else None
        context = camshaft.build(graph, device=self._device.id, threads=threads, tune=False).context()
        return min(sum(context.time_layers({"x": x}, 3)) for _ in range(3))

    def _product_rate(self, kind: str) -> float:
        rows = _PRODUCT_ROWS * self._device.processors
        graph = camshaft.Graph()
        x = graph.input("x", "uint8" if kind == "int8" else kind, (rows, _PRODUCT_SIDE))
        weights = np.ones((_PRODUCT_SIDE, _PRODUCT_SIDE), kind)
        graph.output("y", graph.op("MatMulInteger" if kind == "int8" else "MatMul", x, weights))
        return 2e3 * rows * weights.size / self._best_ms(graph, np.ones((rows, _PRODUCT_SIDE), x.dtype))

    def _copy_ms(self, moved_bytes: int) -> float:
        if moved_bytes not in self._copies:
            graph = camshaft.Graph()
            graph.output("y", graph.input("x", "float32", ("count",)))
            self._copies[moved_bytes] = self._best_ms(graph, np.ones(moved_bytes // 8, np.float32))
        return self._copies[moved_bytes]

    def _moving_ms(self, moved_bytes: float) -> float:
        """The time of a plain copy of that size, which so has the same help from caches and the same launch to pay."""
        if moved_bytes >= _MOST_COPIED:
            return self._copy_ms(_MOST_COPIED) * moved_bytes / _MOST_COPIED
        below = 1 << max(int(moved_bytes).bit_length() - 1, 8)
        return float(np.interp(moved_bytes, (below, 2 * below), (self._copy_ms(below), self._copy_ms(2 * below))))
