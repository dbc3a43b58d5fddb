"""HTML in which every string is text, unless `tag` made it."""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path

from camshaft import _output
from camshaft.cli.report import printable


class Markup(str):
    """Finished HTML."""


def _render(content: object) -> str:
    if isinstance(content, Markup):
        return content
    if content is None:
        return ""
    if isinstance(content, Iterable) and not isinstance(content, str):
        return "".join(map(_render, content))
    return html.escape(printable(content))


def tag(name: str, /, *content: object, **attributes: object) -> Markup:
    """An element. `class_` stands for "class" and `data_to` for "data-to". None is left out, and lists are spliced."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(printable(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{given}>" if name in ("input", "meta") else f"<{name}{given}>{_render(content)}</{name}>")


def row(headers: Sequence[str], cells: Sequence[object], **attributes: object) -> Markup:
    """A header that starts with ">" marks a column of numbers."""
    kinds = ("number" if header.startswith(">") else None for header in headers)
    return tag("tr", (tag("td", cell, class_=kind) for cell, kind in zip(cells, kinds, strict=True)), **attributes)


def table(headers: Sequence[str], rows: Iterable[Markup]) -> Markup:
    titles = (tag("th", header.lstrip(">"), class_="number" if header.startswith(">") else None) for header in headers)
    return tag("table", tag("thead", tag("tr", titles)), tag("tbody", rows))


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def write(path: Path, title: str, body: object, style: str, script: str | None = None) -> None:
    """`style` and `script` name files of this package. The page's policy lets it fetch nothing and run nothing else."""
    code = {"style": _asset("base.css") + _asset(style)} | ({"script": _asset(script)} if script else {})
    digests = {kind: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for kind, text in code.items()}
    policy = "; ".join(["default-src 'none'", *(f"{kind}-src 'sha256-{digest}'" for kind, digest in digests.items())])
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Markup(code["style"])),
    )
    ending = tag("script", Markup(code["script"])) if script else None
    page = tag("html", tag("head", head), tag("body", body, ending), lang="en")
    _output.replace_files({path: f"<!doctype html>\n{page}\n".encode()})
