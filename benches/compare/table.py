"""The results, and their table in Markdown."""

import statistics
from typing import NamedTuple

from contestants import OURS

FAR = 140
"""Cores between which a line takes more ns than this share no cache."""


class Row(NamedTuple):
    work: str
    size: int
    ranks: int
    line: float
    """A cache line's usual trip in ns."""
    times: dict[str, list[float]]

    def label(self) -> str:
        parts = [self.work, show_size(self.size) if self.work != "barrier" else ""]
        return " ".join(parts).strip() + (f", {self.ranks} ranks" if self.ranks != 2 else "")

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def quartiles(self, name: str) -> tuple[float, float]:
        times = self.times[name]
        return times[len(times) // 4], times[-1 - len(times) // 4]

    def best_peer(self) -> str | None:
        return min((name for name in self.times if name not in (*OURS, "bare")), key=self.median, default=None)


def show_size(size: int) -> str:
    unit, step = next((unit, step) for unit, step in (("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)) if size % step == 0)
    return f"{size // step} {unit}" if size else "0 B"


def heading(names: list[str]) -> str:
    cells = ["work", *names, "ours / best peer", "line"]
    return f"| {' | '.join(cells)} |\n|{' --- |' * len(cells)}"


def line(row: Row, names: list[str]) -> str:
    """Each time is the median in ns, with half the distance between the quartiles."""

    def cell(name: str) -> str:
        median, (low, high) = row.median(name), row.quartiles(name)
        return f"{median:,.{int(median < 30)}f} ±{(high - low) / 2 / median:.0%}"

    peer = row.best_peer()
    ratios = [f"{row.median(name) / row.median(peer):.2f}" for name in OURS if peer and name in row.times]
    cells = [cell(name) if name in row.times else "" for name in names]
    return f"| {' | '.join([row.label(), *cells, ', '.join(ratios), f'{row.line:.0f}'])} |"
