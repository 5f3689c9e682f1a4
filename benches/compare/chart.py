"""An SVG chart of pshm's time over the best peer's, for each case."""

import math
from html import escape

from table import Row, distance

SERIES = {
    "rust": ("#0b6bcb", "active messages, collectives"),
    "plain": ("#2e9e6b", "plain"),
    "batch": ("#9b4dca", "plain, in batches"),
    "gasnet.h": ("#e08a00", "gasnet.h"),
}
LEFT, OCTAVE, TOP, PITCH, WIDTH = 350, 75, 70, 19, 840
TICKS = [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4]


def place(ratio: float) -> float:
    return round(LEFT + OCTAVE * math.log2(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0]), 1)


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def draw(rows: list[Row]) -> str:
    raced = [(row, peer) for row in sorted(rows, key=lambda row: distance(row.line)) if (peer := row.best_peer())]
    bottom = TOP + PITCH * len(raced)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}"',
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<rect x="{place(1)}" y="{TOP - 8}" width="{2 * OCTAVE}" height="{bottom - TOP}" fill="#fdecea"/>',
        text(WIDTH / 2, 18, "pshm's time over the best peer's: median and quartiles. In the red area, pshm is slower."),
    ]
    for x, (colour, legend) in zip((LEFT, LEFT + 200, LEFT + 260, LEFT + 390), SERIES.values(), strict=True):
        parts.append(text(x, 37, f"● {legend}", "start", colour))
    for tick in TICKS:
        parts.append(f'<path d="M{place(tick)} {TOP - 8}V{bottom - 8}" stroke="{"#222" if tick == 1 else "#ddd"}"/>')
        parts.append(text(place(tick), TOP - 13, f"1/{1 / tick:g}" if tick < 1 else f"{tick:g}"))
    for index, (row, peer) in enumerate(raced):
        y = TOP + PITCH * index
        parts.append(text(LEFT - 15, y + 4, f"{row.label()}, against {peer}", "end"))
        for shift, (name, (colour, _)) in zip((-2, -6, 2, 6), SERIES.items(), strict=True):
            if name in row.times:
                low, high, median = (place(ns / row.median(peer)) for ns in (*row.quartiles(name), row.median(name)))
                parts.append(f'<path d="M{low} {y + shift}H{high}" stroke="{colour}"/>')
                parts.append(f'<circle cx="{median}" cy="{y + shift}" r="3" fill="{colour}"/>')
    return "\n".join([*parts, "</svg>\n"])
