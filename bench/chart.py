"""Draws the README's chart from the rows that gpu.py wrote.

python bench/gpu.py --json rows.json && python bench/chart.py rows.json > docs/gpu-speed.svg
"""

from __future__ import annotations

import html
import json
import sys
from pathlib import Path
from typing import Any

NAMES = {"resnet50": "ResNet-50", "mobilenet_v2": "MobileNetV2", "vit_b_16": "ViT-B/16", "bert": "BERT-base"}
WIDTH, LEFT, TOP, ROW, LONGEST = 720, 190, 44, 26, 380


def ratio(row: dict[str, Any]) -> float:
    times = dict(row["milliseconds"])
    ours = times.pop("camshaft")
    return float(min(times.values()) / ours)


def chart(rows: list[dict[str, Any]]) -> str:
    unit, bottom = LONGEST / max(map(ratio, rows)), TOP + ROW * len(rows)
    title = f"FP16 speed over the fastest PyTorch or cuDNN peer, on an {rows[0]['device']}"
    parts = [f'<text x="12" y="24" font-weight="bold">{html.escape(title)}</text>']
    for i, row in enumerate(rows):
        y, length = TOP + ROW * i, ratio(row) * unit
        label = html.escape(f"{NAMES.get(row['model'], row['model'])}, batch {row['batch']}")
        figures = f"{ratio(row):.2f}x ({row['milliseconds']['camshaft']:.3f} ms)"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="19" fill="#3b76af"/>',
            f'<text x="{LEFT + length + 6:.0f}" y="{y + 14}">{figures}</text>',
        ]
    x = f"{LEFT + unit:.0f}"
    parts += [
        f'<line x1="{x}" x2="{x}" y1="{TOP - 6}" y2="{bottom}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{x}" y="{bottom + 15}" text-anchor="middle">fastest peer</text>',
    ]
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 26}"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg {frame} font-family="sans-serif" font-size="13">', background, *parts, "</svg>"])


if __name__ == "__main__":
    print(chart(json.loads(Path(sys.argv[1]).read_text())))
