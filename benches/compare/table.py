"""The results, and their tables in Markdown."""

import math
import statistics
from typing import NamedTuple

from cases import Case
from contestants import ALONE, OURS, PEERS

DISTANCES = {"sibling": 46, "near": 180, "far": math.inf}
"""The most ns that a line takes between two threads of one core, cores that share a cache, and cores that do not."""


def distance(trip: float) -> str:
    return next(name for name, most in DISTANCES.items() if trip <= most)


class Row(NamedTuple):
    case: Case
    line: float
    """A cache line's usual trip in ns."""
    times: dict[str, list[float]]

    def label(self) -> str:
        return f"{self.case.label()}, {distance(self.line)}".removesuffix(", near")

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def quartiles(self, name: str) -> tuple[float, float]:
        times = self.times[name]
        return times[len(times) // 4], times[-1 - len(times) // 4]

    def best_peer(self) -> str | None:
        return min((name for name in self.times if name in PEERS), key=self.median, default=None)

    def ratios(self) -> list[float]:
        """Each of our times over the best peer's, or over its own without the other thread."""
        alone = {ours: name for name, ours in ALONE.items() if name in self.times}
        rivals = {name: alone.get(name) or self.best_peer() for name in OURS if name in self.times}
        return [self.median(name) / self.median(rival) for name, rival in rivals.items() if rival]


def line(row: Row, names: list[str]) -> str:
    """Each time is the median in ns, with half the distance between the quartiles. A loss is bold."""

    def cell(name: str) -> str:
        median, (low, high) = row.median(name), row.quartiles(name)
        return f"{median:,.{int(median < 30)}f} ±{(high - low) / 2 / median:.0%}"

    ratios = [f"**{ratio:.2f}**" if ratio >= 1.005 else f"{ratio:.2f}" for ratio in row.ratios()]
    cells = [cell(name) if name in row.times else "" for name in names]
    return f"| {' | '.join([row.label(), *cells, ', '.join(ratios)])} |"


def heading(names: list[str]) -> str:
    cells = ["work", *names, "ratios"]
    return f"| {' | '.join(cells)} |\n|{' --- |' * len(cells)}"
