"""The page of `camshaft inspect --html`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from camshaft import TensorInfo
from camshaft.cli import report
from camshaft.cli.pages import markup, picture
from camshaft.cli.pages.markup import Markup, tag
from camshaft.cli.pages.picture import distance, grade, microseconds
from camshaft.cli.survey import Layer, Survey, correspond, total_ms

_US = "\N{MICRO SIGN}s"
_COLUMNS = (">layer", "kind", "precision", f">{_US}", f">floor, {_US}", ">distance", "tactic")


def _tensors(tensors: Iterable[TensorInfo]) -> list[Markup]:
    return [tag("div", f"{tensor.name}: {tensor.dtype} {report.shape(tensor.shape)}") for tensor in tensors]


def _bullets(title: str, items: Sequence[object], kind: str | None = None) -> list[Markup]:
    return [tag("h3", title), tag("ul", (tag("li", item, class_=kind) for item in items))] if items else []


def _terms(terms: dict[str, object]) -> Markup:
    return tag("dl", ((tag("dt", term), tag("dd", value)) for term, value in terms.items() if value))


def _floor(layer: Layer) -> list[object]:
    if layer.floor is None:
        return ["unknown: its work depends on data"]
    parts = [f"{report.size(layer.info.bytes)} take {microseconds(layer.floor.memory_ms)} {_US} to move"]
    if flops := sum(layer.why.flops.values()):
        parts.insert(0, f"{flops / 1e9:.3g} GFLOP take {microseconds(layer.floor.arithmetic_ms)} {_US}")
    return [f"{microseconds(layer.floor.ms)} {_US}: ", ", and ".join(parts)]


def _layer(layer: Layer, survey: Survey, plan: int) -> Markup:
    info = layer.info
    time: list[object] = []
    if layer.ms:
        time = [f"{microseconds(layer.ms)} {_US}, {layer.ms / total_ms(survey.layers):.1%} of all layers"]
        time += [", ", tag("b", distance(layer), " its floor", class_=grade(layer))] if layer.distance else []
    terms: dict[str, object] = {
        "Precision": tag("span", layer.why.precision, class_="sought"),
        "Tactic": tag("span", info.tactic, " (fallback)" if info.fallback else None, class_="sought"),
        "Time": time,
        "Floor": _floor(layer),
        "Reads": _tensors(info.inputs),
        "Writes": _tensors(info.outputs),
    }
    return tag(
        "section",
        tag("h2", f"Layer {layer.index}: ", tag("span", info.kind, class_="sought")),
        _terms(terms),
        _bullets("Fusions declined", layer.why.declined, "sought"),
        _bullets("Source nodes", info.sources, "sought"),
        id=f"layer-{plan}-{layer.index}",
        hidden="",
    )


def _overview(survey: Survey) -> Markup:
    precisions = sorted({precision for layer in survey.layers for precision in layer.why.flops})
    rates = ", ".join(f"{survey.limits.rate(each) / 1e12:.3g} TFLOP/s in {each}" for each in precisions)
    guide = [
        "Click a layer for its details. Drag or scroll to pan, and hold Ctrl while scrolling to zoom.",
        "Each layer is timed within whole runs, on made-up data.",
        "A layer's floor is the longer of its arithmetic at the device's peak and a plain copy of its bytes, which was "
        "timed here. Its distance is its time over its floor.",
        [
            tag("b", f"Green is under {picture.NEAR}", class_="good"),
            ", ",
            tag("b", f"amber under {picture.FAR}", class_="fair"),
            " and ",
            tag("b", "red the rest", class_="bad"),
            ".",
        ],
        *([f"The peak is {rates}, {survey.limits.method}."] if rates else []),
    ]
    engine = survey.engine
    terms: dict[str, object] = {
        "Inputs": _tensors(engine.inputs),
        "Outputs": _tensors(engine.outputs),
        "Weights": report.size(engine.weight_bytes),
        "Activations": report.size(engine.activation_bytes(survey.profile)),
    }
    metadata = _bullets("Metadata", [f"{key}: {text}" for key, text in engine.metadata.items()])
    return tag("section", tag("h2", survey.title), _terms(terms), metadata, _bullets("Reading this page", guide))


def _facts(survey: Survey) -> list[Markup]:
    engine = survey.engine
    shapes = ", ".join(f"{name} {report.shape(shape)}" for name, shape in survey.shapes.items())
    figures = [f"{len(survey.layers)} layers"]
    if survey.ms is not None:
        figures += [f"{survey.ms:.3f} ms a run", f"{total_ms(survey.layers):.3f} ms layer by layer"]
    if all(layer.floor for layer in survey.layers):
        figures.append(f"floors add up to {sum(layer.floor.ms for layer in survey.layers if layer.floor):.3f} ms")
    where = f": {engine.precision} on {engine.device.name}, at {shapes}. "
    return [
        tag("p", tag("b", survey.title), where, ", ".join(figures), "."),
        *(tag("p", note, class_="note") for note in survey.notes),
    ]


def _row(layer: Layer, plan: int) -> Markup:
    times = microseconds(layer.ms), microseconds(layer.floor.ms if layer.floor else None)
    graded = tag("span", distance(layer), class_=grade(layer))
    cells = (layer.index, layer.info.kind, layer.why.precision, *times, graded, layer.info.tactic)
    return markup.row(_COLUMNS, cells, data_to=f"{plan}-{layer.index}")


def _plan(survey: Survey, plan: int) -> Markup:
    zooms = {"+": "1.4", "\N{MINUS SIGN}": "0.7", "Fit": "fit"}
    tools = tag("div", (tag("button", label, data_zoom=zoom) for label, zoom in zooms.items()), class_="tools")
    panes = (
        tag("div", picture.graph(survey, plan), tools, class_="picture"),
        tag("div", _overview(survey), (_layer(layer, survey, plan) for layer in survey.layers), class_="details"),
        tag("div", markup.table(_COLUMNS, (_row(layer, plan) for layer in survey.layers)), class_="list"),
    )
    facts = tag("div", _facts(survey), class_="facts")
    return tag("main", facts, picture.timeline(survey, plan), tag("div", panes, class_="panes"), id=f"plan-{plan}")


def _comparison(first: Survey, second: Survey) -> Markup:
    columns = ("first node", first.title.lstrip(">"), f">{_US}", second.title.lstrip(">"), f">{_US}", f">change, {_US}")

    def listed(layers: list[Layer], plan: int) -> list[Markup]:
        links = (tag("a", f"{each.index} {each.info.kind}", data_to=f"{plan}-{each.index}") for each in layers)
        return [
            tag("div", link, f" {each.why.precision} ", tag("span", each.info.tactic, class_="note"))
            for link, each in zip(links, layers, strict=True)
        ]

    def group(ours: list[Layer], theirs: list[Layer]) -> Markup:
        before, after = total_ms(ours), total_ms(theirs)
        kind = "good" if after < before * 0.9 else "bad" if after > before * 1.1 else None
        change = tag("span", f"{(after - before) * 1e3:+.1f}", class_=kind)
        name = (ours or theirs)[0].info.sources[:1]
        cells = (name, listed(ours, 0), microseconds(before), listed(theirs, 1), microseconds(after), change)
        return markup.row(columns, cells)

    guide = "Each row holds the layers that compute the same nodes of the model, largest change first."
    return tag(
        "main",
        tag("div", _facts(first), _facts(second), tag("p", guide, class_="note"), class_="facts"),
        tag("div", markup.table(columns, (group(*each) for each in correspond(first, second))), class_="list"),
        id="comparison",
    )


def write(path: Path, surveys: Sequence[Survey]) -> None:
    """Of one plan, or of two and their comparison."""
    title = " and ".join(survey.title for survey in surveys)
    tabs = [_plan(survey, plan) for plan, survey in enumerate(surveys)]
    buttons = []
    if len(surveys) == 2:
        tabs.insert(0, _comparison(*surveys))
        names = {"comparison": "Comparison"} | {f"plan-{plan}": survey.title for plan, survey in enumerate(surveys)}
        buttons = [tag("button", name, data_tab=key) for key, name in names.items()]
    hint = "Search nodes, kinds, tactics, reasons"
    search = tag("input", id="search", type="search", placeholder=hint, aria_label=hint)
    header = tag("header", tag("h1", title), buttons, search, tag("span", id="count", role="status"))
    markup.write(path, title, (header, tabs), "inspect.css", "inspect.js")
