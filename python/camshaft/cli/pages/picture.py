"""The fused graph of a survey, as SVG."""

from camshaft import TensorInfo
from camshaft.cli import report
from camshaft.cli.pages import layout
from camshaft.cli.pages.layout import HEIGHT, WIDTH
from camshaft.cli.pages.markup import Markup, tag
from camshaft.cli.survey import Layer, Survey

NEAR, FAR = 2, 4
"""Multiples of the floor."""


def grade(layer: Layer) -> str:
    """Its colour's class."""
    if layer.distance is None:
        return "unknown"
    return "good" if layer.distance < NEAR else "fair" if layer.distance < FAR else "bad"


def microseconds(ms: float | None) -> str:
    return "" if ms is None else f"{ms * 1e3:.1f}"


def distance(layer: Layer) -> str:
    return "" if layer.distance is None else f"{layer.distance:.1f}\N{MULTIPLICATION SIGN}"


def _clipped(text: str, most: int) -> str:
    """Names differ most at their ends."""
    return text if len(text) <= most else "\N{HORIZONTAL ELLIPSIS}" + text[1 - most :]


def _layer(layer: Layer, key: str) -> Markup:
    info, right = layer.info, {"x": WIDTH - 8, "text_anchor": "end"}
    return tag(
        "g",
        tag("rect", width=WIDTH, height=HEIGHT, rx=5, class_="box"),
        tag("rect", x=1, y=1, width=5, height=HEIGHT - 2, rx=2, class_=grade(layer)),
        tag("text", f"{layer.index} {_clipped(info.kind, 20)}", x=14, y=18, class_="kind"),
        tag("text", f"{microseconds(layer.ms)} \N{MICRO SIGN}s", y=18, **right) if layer.ms is not None else None,
        tag("text", _clipped(layer.why.precision + " " + report.shape(info.outputs[0].shape), 30), x=14, y=34),
        tag("text", distance(layer), y=34, class_=grade(layer), **right),
        tag("text", _clipped(info.sources[0] if info.sources else info.tactic, 34), x=14, y=50, class_="minor"),
        data_to=key,
    )


def _port(port: TensorInfo) -> Markup:
    centred = {"x": WIDTH // 2, "text_anchor": "middle"}
    return tag(
        "g",
        tag("title", port.name),
        tag("rect", width=WIDTH, height=HEIGHT, rx=18, class_="port"),
        tag("text", _clipped(port.name, 32), y=25, class_="kind", **centred),
        tag("text", _clipped(f"{port.dtype} {report.shape(port.shape)}", 38), y=42, **centred),
    )


def _sources(survey: Survey) -> list[list[int]]:
    """For the inputs, the layers and the outputs in turn: which of those wrote what it reads."""
    steps: list[tuple[tuple[TensorInfo, ...], tuple[TensorInfo, ...]]] = [
        *(((), (port,)) for port in survey.engine.inputs),
        *((layer.info.inputs, layer.info.outputs) for layer in survey.layers),
        *(((port,), ()) for port in survey.engine.outputs),
    ]
    writers: dict[str, list[int]] = {}
    sources = []
    for box, (reads, writes) in enumerate(steps):
        sources.append(sorted({writer for tensor in reads for writer in writers.get(tensor.name, ())}))
        for tensor in writes:
            writers.setdefault(tensor.name, []).append(box)
    return sources


def graph(survey: Survey, plan: int) -> Markup:
    inputs, outputs = survey.engine.inputs, survey.engine.outputs
    keys = {len(inputs) + layer.index: f"{plan}-{layer.index}" for layer in survey.layers}
    boxes = [*map(_port, inputs), *map(_layer, survey.layers, keys.values()), *map(_port, outputs)]
    places = layout.arrange(_sources(survey))
    size = {"markerWidth": 8, "markerHeight": 8, "markerUnits": "userSpaceOnUse"}
    head = tag("marker", tag("polygon", points="0,0 8,4 0,8"), id=f"head-{plan}", refX=8, refY=4, orient="auto", **size)
    arrows = (
        tag("path", d=layout.path(points), data_ends=" ".join(keys[end] for end in ends if end in keys))
        for ends, points in places.arrows.items()
    )
    placed = (tag("g", box, transform=f"translate({x} {y})") for box, (x, y) in zip(boxes, places.corners, strict=True))
    scene = tag("g", tag("g", arrows, marker_end=f"url(#head-{plan})"), placed, class_="scene")
    return tag("svg", tag("defs", head), scene, class_="graph", role="img", aria_label="The fused graph")


def timeline(survey: Survey, plan: int) -> Markup | None:
    """The layers in order, each as wide as its time."""
    bars, start = [], 0.0
    for layer in survey.layers:
        width = (layer.ms or 0) * 1e3
        title = tag("title", f"{layer.index} {layer.info.kind}: {width:.1f} \N{MICRO SIGN}s")
        place = {"x": f"{start:.3f}", "width": f"{width:.3f}", "height": 1}
        bars.append(tag("rect", title, class_=grade(layer), data_to=f"{plan}-{layer.index}", **place))
        start += width
    if not start:
        return None
    return tag("svg", bars, class_="timeline", viewBox=f"0 0 {start:.3f} 1", preserveAspectRatio="none")
