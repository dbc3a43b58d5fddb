"""Where the boxes and arrows of a graph go. Rows run downwards, and an arrow that skips rows goes by the left."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

WIDTH, HEIGHT = 264, 58
_GAP, _LANE, _BEND = 28, 10, 6

Point = tuple[float, float]


@dataclass(frozen=True)
class Layout:
    corners: list[Point]
    """Each box's top left."""
    arrows: dict[tuple[int, int], list[Point]]
    """By source and target. No arrow crosses a box."""


def _rows(sources: Sequence[Sequence[int]]) -> list[int]:
    """Each box just above its first reader. One without readers is just below its last source."""
    rows: list[int] = []
    for each in sources:
        rows.append(max((rows[source] + 1 for source in each), default=0))
    latest: dict[int, int] = {}
    for box in reversed(range(len(sources))):
        rows[box] = latest.get(box, rows[box])
        for source in sources[box]:
            latest[source] = min(latest.get(source, rows[box]), rows[box] - 1)
    return rows


def _lanes(spans: dict[int, tuple[int, int]]) -> dict[int, int]:
    """Short spans get the inner lanes."""
    taken: list[set[int]] = []
    lanes = {}
    for box, (first, last) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
        gaps = set(range(first, last))
        lanes[box] = next((lane for lane, used in enumerate(taken) if used.isdisjoint(gaps)), len(taken))
        if lanes[box] == len(taken):
            taken.append(set())
        taken[lanes[box]] |= gaps
    return lanes


def arrange(sources: Sequence[Sequence[int]]) -> Layout:
    """`sources` lists, for each box, the earlier boxes that point to it."""
    rows = _rows(sources)
    filled: dict[int, int] = {}
    corners: list[Point] = []
    for row in rows:
        corners.append((filled.get(row, 0) * (WIDTH + _GAP), row * (HEIGHT + _GAP)))
        filled[row] = filled.get(row, 0) + 1
    edges = [(source, target) for target, each in enumerate(sources) for source in each]
    spans: dict[int, tuple[int, int]] = {}
    for source, target in edges:
        if rows[target] > rows[source] + 1:
            spans[source] = rows[source], max(rows[target], spans.get(source, (0, 0))[1])
    lanes = _lanes(spans)

    arrows = {}
    for source, target in edges:
        (left, top), (to_left, bottom) = corners[source], corners[target]
        top += HEIGHT
        if rows[target] == rows[source] + 1:
            start, end, middle = left + WIDTH / 2, to_left + WIDTH / 2, top + _GAP / 2
            turns = [(start, middle), (end, middle)] if start != end else []
        else:
            start, end, lane = left + 44, to_left + 22, -_LANE * (lanes[source] + 1.5)
            leaves, arrives = top + _GAP / 4, bottom - _GAP * 0.62
            turns = [(start, leaves), (lane, leaves), (lane, arrives), (end, arrives)]
        arrows[source, target] = [(start, top), *turns, (end, bottom)]
    return Layout(corners, arrows)


def path(points: Sequence[Point]) -> str:
    """SVG's text for a line through `points`, with its right angles rounded."""

    def near(corner: Point, other: Point) -> str:
        return " ".join(f"{c + _BEND * ((o > c) - (o < c)):.1f}" for c, o in zip(corner, other, strict=True))

    bends = (
        f"L{near(corner, before)}Q{corner[0]:.1f} {corner[1]:.1f} {near(corner, after)}"
        for (before, corner), after in zip(pairwise(points), points[2:], strict=False)
    )
    (x, y), (last_x, last_y) = points[0], points[-1]
    return f"M{x:.1f} {y:.1f}{''.join(bends)}L{last_x:.1f} {last_y:.1f}"
