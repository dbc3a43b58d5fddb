"""An engine's layers with their times, floors and reasons, and how those of two engines correspond."""

from collections.abc import Sequence
from dataclasses import dataclass

import camshaft
from camshaft import Error
from camshaft.cli import bench, options
from camshaft.cli.floor import Floor, Limits


@dataclass(frozen=True)
class Layer:
    index: int
    info: camshaft.LayerInfo
    why: camshaft.LayerExplanation
    ms: float | None
    """Run alone, at the tuning shapes."""
    floor: Floor | None

    @property
    def distance(self) -> float | None:
        """Its time as a multiple of its floor."""
        return self.ms / self.floor.ms if self.ms and self.floor and self.floor.ms else None


@dataclass(frozen=True)
class Survey:
    title: str
    engine: camshaft.Engine
    profile: int
    shapes: dict[str, tuple[int, ...]]
    layers: list[Layer]
    ms: float | None
    """A whole run."""
    limits: Limits
    notes: list[str]


def total_ms(layers: Sequence[Layer]) -> float:
    return sum(layer.ms or 0 for layer in layers)


def _time(engine: camshaft.Engine, profile: int, shapes: dict[str, tuple[int, ...]]) -> tuple[float, list[float]]:
    arrays = bench.complete(engine, {}, {name: camshaft.ShapeRange(*[shape] * 3) for name, shape in shapes.items()})
    context = engine.context()
    context.run(arrays, state=engine.state() if engine.state_tensors else None)
    if context.profile != profile:
        raise Error(f"its tuning shapes also lie in profile {context.profile}, which runs them")
    layers = context.time_layers(arrays, 7)
    times = sorted(context.time(arrays, min(max(int(300 / (sum(layers) + 1e-3)), 3), 200)))
    return times[len(times) // 2], layers


def survey(title: str, engine: camshaft.Engine, profile: int, tune: bool, limits: Limits) -> Survey:
    with options.progress_bar() as progress:
        explanation = camshaft.explain(engine, profile, tune=tune, progress=progress)
    notes = list(engine.notes)
    try:
        whole, times = _time(engine, profile, explanation.input_shapes)
    except Error as error:
        whole, times = None, []
        notes.append(f"It could not be timed on made-up inputs: {error}")
    layers = []
    for index, (info, why) in enumerate(zip(engine.layers(profile), explanation.layers, strict=True)):
        floor = limits.floor(why.flops, info.bytes) if why.work_is_known else None
        layers.append(Layer(index, info, why, times[index] if times else None, floor))
    return Survey(title, engine, profile, explanation.input_shapes, layers, whole, limits, notes)


def correspond(first: Survey, second: Survey) -> list[tuple[list[Layer], list[Layer]]]:
    """The smallest groups of layers that compute the same nodes of the model in both, largest change of time first."""
    layers = first.layers + second.layers
    leaders = list(range(len(layers)))

    def leader(at: int) -> int:
        while leaders[at] != at:
            leaders[at] = leaders[leaders[at]]
            at = leaders[at]
        return at

    first_holder: dict[str, int] = {}
    for at, layer in enumerate(layers):
        for node in layer.info.sources:
            leaders[leader(at)] = leader(first_holder.setdefault(node, at))
    groups: dict[int, tuple[list[Layer], list[Layer]]] = {}
    for at, layer in enumerate(layers):
        groups.setdefault(leader(at), ([], []))[at >= len(first.layers)].append(layer)
    return sorted(groups.values(), key=lambda group: -abs(total_ms(group[1]) - total_ms(group[0])))
