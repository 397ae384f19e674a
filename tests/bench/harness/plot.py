"""The ratios as an SVG: a row for each case, a column for each size, and a bar from parity."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from harness.results import Comparison, Section
from harness.tools import size_text

LABEL, COLUMN, ROW, MARGIN = 290, 150, 20, 16
PARITY = 46  # how far into its column a ratio of 1 lies
OCTAVE = 22  # pixels for a factor of two
FASTER, SLOWER = "#2b7bba", "#d9731a"


def offset(ratio: float) -> float:
    """Clipped to a quarter and eight times; the number beside the bar is not."""
    return OCTAVE * max(-2, min(3, math.log2(ratio)))


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content)}</text>'


def bar(left: float, y: float, row: Comparison) -> Iterator[str]:
    if row.ratio is None:
        return
    origin, length = left + PARITY, offset(row.ratio)
    yield (
        f'<rect x="{origin + min(length, 0):.1f}" y="{y - 11}" width="{abs(length):.1f}" '
        f'height="13" fill="{FASTER if row.ratio >= 1 else SLOWER}"/>'
    )
    yield f'<path d="M{origin} {y - 15}v{ROW}" stroke="#999"/>'
    end = max(length, 0)
    if row.target:
        end = max(end, offset(row.target))
        yield f'<path d="M{origin + offset(row.target):.1f} {y - 13}v17" stroke="#000"/>'
    yield text(origin + end + 4, y, f"{row.ratio:.2f}")


def render(sections: Sequence[Section], caption: str) -> str:
    sizes = sorted({row.bytes for section in sections for row in section.comparisons})
    lefts = {size: MARGIN + LABEL + index * COLUMN for index, size in enumerate(sizes)}
    legend = "The other's time over dcd's, on a log scale: right is faster. Ticks mark targets."
    shapes = [text(MARGIN, 24, legend), text(MARGIN, 42, caption, 'fill="#666"')]
    y = 50
    for section in (section for section in sections if section.comparisons):
        y += 2 * ROW
        shapes.append(text(MARGIN, y - 10, section.title, 'font-weight="bold"'))
        y += 8
        for size in sorted({row.bytes for row in section.comparisons}):
            heading = 'text-anchor="middle" fill="#666"'
            shapes.append(text(lefts[size] + PARITY, y, size_text(size), heading))
        for case in dict.fromkeys(row.case for row in section.comparisons):
            y += ROW
            shapes.append(text(MARGIN, y, case))
            for row in section.comparisons:
                if row.case == case:
                    shapes.extend(bar(lefts[row.bytes], y, row))
    width, height = 2 * MARGIN + LABEL + max(len(sizes), 3) * COLUMN, y + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
