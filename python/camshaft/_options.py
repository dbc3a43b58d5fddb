"""The options of `build` and `load`, checked and put in the form that the extension reads."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from camshaft import _checks
from camshaft._images import ImageOptions, image_options
from camshaft._info import Progress, ShapeRange

Shapes: TypeAlias = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
LogCallback: TypeAlias = Callable[[str, str], object]
ProgressCallback: TypeAlias = Callable[[Progress], object]

_SEVERITIES = ("verbose", "info", "warning")
_MOST_THREADS = 4096


@dataclass
class Options:
    """`python/bindings/build.cpp` reads these fields by name. Only a build needs those that have defaults."""

    device: str
    threads: int
    tune: bool
    tactics: str | None
    cache_dir: bytes | None
    allow_fallback: bool
    log: Callable[[int, str], object]
    progress: Callable[[str, int, int], bool]
    precision: str = "fp32"
    io_precision: str | None = None
    weight_precision: str | None = None
    skip_padding: bool = False
    shapes: dict[str, ShapeRange] = field(default_factory=dict)
    profiles: list[dict[str, ShapeRange]] = field(default_factory=list)
    images: ImageOptions = field(default_factory=image_options)
    disabled_passes: list[str] = field(default_factory=list)
    next_sample: Callable[[], object] | None = None
    tolerance: float | None = None
    calibration: int = 0
    ranges: dict[str, float] = field(default_factory=dict)
    layer_precisions: dict[str, str] = field(default_factory=dict)
    state: dict[str, str] = field(default_factory=dict)
    find_state: bool = False
    max_length: int | None = None


def _log_to_logging(severity: str, message: str) -> None:
    import logging

    level = {"verbose": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}[severity]
    logging.getLogger("camshaft").log(level, "%s", message)


def _tactics(given: _checks.Path) -> str:
    is_text = isinstance(given, str) and "\n" in given
    return _checks.string("tactics", given) if is_text else _checks.text_in("tactics", given)


def load_options(
    device: str = "auto",
    threads: int | None = None,
    tune: bool = True,
    tactics: _checks.Path | None = None,
    cache_dir: _checks.Path | None = None,
    allow_fallback: bool = True,
    log: LogCallback | None = None,
    progress: ProgressCallback | None = None,
) -> Options:
    for name, callback in (("log", log), ("progress", progress)):
        if callback is not None and not callable(callback):
            _checks.refuse(name, "a function", callback)
    return Options(
        device=_checks.string("device", device),
        threads=0 if threads is None else _checks.integer("threads", threads, 1, _MOST_THREADS),
        tune=bool(tune),
        tactics=None if tactics is None else _tactics(tactics),
        cache_dir=None if cache_dir is None else _checks.path("cache_dir", cache_dir),
        allow_fallback=bool(allow_fallback),
        log=lambda severity, message: (log or _log_to_logging)(_SEVERITIES[severity], message),
        # Python code even without a callback, because running it is what delivers Ctrl-C.
        progress=lambda *step: progress is None or progress(Progress(*step)) is not False,
    )


def _shape_range(what: str, given: object) -> ShapeRange:
    parts = _checks.items(what, given)
    if not any(isinstance(part, Iterable) for part in parts):
        parts = [parts] * 3
    elif len(parts) != 3:
        _checks.refuse(what, "one shape, or three: (min, opt, max)", given)
    sizes = (tuple(_checks.integer(f"each size in {what}", n) for n in _checks.items(what, part)) for part in parts)
    return ShapeRange(*sizes)


def profile(what: str, shapes: Shapes) -> dict[str, ShapeRange]:
    return {
        _checks.string(f"each name in {what}", name): _shape_range(f'{what}["{name}"]', given)
        for name, given in _checks.by_name(what, shapes).items()
    }
