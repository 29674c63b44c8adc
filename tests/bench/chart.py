"""Draws how far Pavo is ahead or behind in each row, as SVG. Better is always to the right, on a logarithmic scale."""

import math
from collections import Counter
from html import escape

from bench.record import Record, ratio_text

# There is no background, and these mid-tones can be read on white and on black.
INK, AHEAD, BEHIND = "#777f89", "#2a9d74", "#dd6b20"
TOP, ROW_HEIGHT, BOTTOM = 30, 24, 28
CHARACTER_WIDTH, PLOT_WIDTH, FIGURES_WIDTH = 7, 300, 70
TICKS_MAX = 7


def _margin(record: Record, ratio: float) -> float:
    """The doublings by which Pavo is ahead."""
    doublings = math.log2(ratio)
    return -doublings if record.lower_is_better else doublings


def _text(x: float, y: float, words: str, anchor: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def draw(heading: str, records: list[Record]) -> str:
    margins = [_margin(record, ratio) for record in records for ratio in (record.lowest, record.highest)]
    first, last = min(-1, math.floor(min(margins))), max(1, math.ceil(max(margins)))
    floor = TOP + ROW_HEIGHT * len(records)
    uses = Counter(record.title for record in records)
    titles = [(it.title if uses[it.title] == 1 else f"{it.title} ({it.peer})").replace("`", "") for it in records]
    left = CHARACTER_WIDTH * max(map(len, titles)) + 14
    right, width = left + PLOT_WIDTH, left + PLOT_WIDTH + FIGURES_WIDTH

    def x(margin: float) -> float:
        return round(left + (margin - first) / (last - first) * PLOT_WIDTH, 1)

    parts = [
        _text(x(0) - 8, 12, "← worse", "end"),
        _text(x(0) + 8, 12, "better →", "start"),
        _text(right + 62, 12, "ratio", "end"),
    ]
    for tick in range(first, last + 1):
        if tick % math.ceil((last - first) / TICKS_MAX) == 0:
            label = "equal" if tick == 0 else f"{2**tick}×" if tick > 0 else f"1/{2**-tick}"
            parts.append(f'<path d="M{x(tick)} {TOP - 4}V{floor + 4}" stroke="{INK}" opacity="{0.2 if tick else 1}"/>')
            parts.append(_text(x(tick), floor + 15, label, "middle"))
    for index, record in enumerate(records):
        y = TOP + ROW_HEIGHT * index + ROW_HEIGHT // 2
        colour = AHEAD if _margin(record, record.ratio) >= 0 else BEHIND
        middle, *ends = (x(_margin(record, ratio)) for ratio in (record.ratio, record.lowest, record.highest))
        parts += [
            _text(left - 14, y, titles[index], "end"),
            f'<path d="M{x(0)} {y}H{middle}" stroke="{colour}" stroke-width="14" opacity="0.3"/>',
            f'<path d="M{ends[0]} {y - 4}v8m0 -4H{ends[1]}m0 -4v8" stroke="{colour}" stroke-width="1.5" fill="none"/>',
            f'<circle cx="{middle}" cy="{y}" r="3.5" fill="{colour}"/>',
            _text(right + 62, y, ratio_text(record.ratio), "end", f' fill="{colour}" font-weight="700"'),
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {floor + BOTTOM}" role="img"'
        f' font-family="system-ui, Helvetica, Arial, sans-serif" font-size="12.5" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{escape(heading)}</title>", *parts, "</svg>\n"])
