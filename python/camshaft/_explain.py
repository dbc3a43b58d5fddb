"""Why an engine's layers are as they are."""

from dataclasses import dataclass

from camshaft import _checks, _core
from camshaft._engine import Engine
from camshaft._options import ProgressCallback, load_options


@dataclass(frozen=True)
class LayerExplanation:
    precision: str
    """The type that its products multiply in ("float16", "tf32", "int8"), or for other layers that of the result."""
    flops: dict[str, float]
    """The operations of its matrix products and convolutions at the tuning shapes, by the type multiplied in."""
    work_is_known: bool
    """False where its sizes, or how often it runs, depend on data."""
    declined: list[str]
    """A sentence for each fusion that it could not have."""


@dataclass(frozen=True)
class Explanation:
    input_shapes: dict[str, tuple[int, ...]]
    """Those that the profile was tuned at."""
    layers: list[LayerExplanation]
    """One for each of `Engine.layers`."""


def explain(
    engine: Engine,
    profile: int = 0,
    *,
    tune: bool = True,
    cache_dir: _checks.Path | None = None,
    progress: ProgressCallback | None = None,
) -> Explanation:
    """Fuses the model again, noting each refusal.

    Where layers could have been one kernel and are not, it quotes the times of both: from the timing cache, else by
    tuning, or with `tune=False`, from the cost model.
    """
    options = load_options(tune=tune, cache_dir=cache_dir, progress=progress)
    shapes, layers = _core.explain(engine._native, engine._profile(profile), options)
    return Explanation(
        {info.name: tuple(shape) for info, shape in zip(engine.inputs, shapes, strict=True)},
        [LayerExplanation(*row) for row in layers],
    )
