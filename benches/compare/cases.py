"""What is measured: a work, its size, and the conditions."""

import argparse
import os
from typing import NamedTuple

CPUS = sorted(os.sched_getaffinity(0))
COLLECTIVES = {"barrier", "broadcast", "exchange"}
TEAMS = {"allreduce", "transpose", "tagged"}
"""Of the peers, only Open MPI has all of these."""
CHANNELS = {"topic", "call"}
BUSY = {"busy1": 1, "busy2": 2}
"""The cores that the ranks share with one busy loop each."""
THREADED = {"used", "progress"}
CONDITIONS = {
    "": "",
    "busy1": "on one busy core",
    "busy2": "on two busy cores",
    "asleep": "asleep between samples",
    "used": "after another thread",
    "progress": "beside the progress thread",
}


class Case(NamedTuple):
    work: str
    size: int
    ranks: int
    condition: str = ""

    def __str__(self) -> str:
        return ":".join(map(str, self)).rstrip(":")

    def cpus(self) -> list[int]:
        return CPUS[: BUSY.get(self.condition)]

    def is_crowded(self) -> bool:
        return self.ranks > len(self.cpus())

    def steps(self) -> int:
        """Steps in a round, so that the fastest take some milliseconds and the slowest under a second."""
        if self.condition == "asleep":
            return 300
        usual = {
            "topic": 20_000,
            "call": 20_000,
            "pingpong": 20_000,
            "oneline": 5_000,
            "broadcast": 100_000,
            "bulk": 100_000,
            "mixed": 1_000_000,
        }
        steps = usual.get(
            self.work, 20_000 if self.work in COLLECTIVES | TEAMS | {"alltoall", "queue", "teambarrier"} else 300_000
        )
        if self.work == "fanout":
            return 200_000 // self.ranks**2
        # A round beside busy loops or other threads has to last for many time slices.
        if self.condition in BUSY:
            steps = 10_000
        elif self.condition in THREADED:
            steps *= 10
        elif self.is_crowded() and self.work not in ("fanin", "broadcast"):
            steps = 4_000
        return max(2 * steps // self.ranks // (1 + self.size // 512), 4 if self.size > 1 << 20 else 40)

    def label(self) -> str:
        name = self.work if self.work.endswith("barrier") else f"{self.work} {show_size(self.size)}"
        return ", ".join(filter(None, [name, f"{self.ranks} ranks" * (self.ranks != 2), CONDITIONS[self.condition]]))


def show_size(size: int) -> str:
    units = (("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1))
    unit, step = next((unit, step) for unit, step in units if size % step == 0)
    return f"{size // step:,} {unit}" if size else "0 B"


GROUPS = {
    "pairs": [
        Case(work, size, 2)
        for work in ("pingpong", "stream")
        for size in (8, 64, 256, 1 << 10, 2 << 10, 5000, 16 << 10, 20_000, 32 << 10)
    ],
    "patterns": [Case("mixed", 32 << 10, 2), Case("duplex", 64, 2), Case("fanin", 64, 8), Case("threads", 64, 2)],
    "collectives": [
        *(Case("barrier", 0, ranks) for ranks in (2, 8, 32)),
        *(Case("alltoall", 64, ranks) for ranks in (8, 32)),
        *(Case(work, size, ranks) for work in ("broadcast", "exchange") for size in (8, 1 << 20) for ranks in (2, 8)),
    ],
    "teams": [
        Case("tagged", 8, 2),
        *(
            Case("allreduce", 4 << power, ranks)
            for ranks in (2, 8)
            for power in (0, 4, 6, 8, 10, 12, 14, 16, 18, 21, 24)
        ),
        *(Case("transpose", size, ranks) for ranks in (2, 8) for size in (8, 64, *(256 << 2 * n for n in range(7)))),
        *(Case(work, 0, ranks) for ranks in (2, 8) for work in ("barrier", "teambarrier")),
    ],
    "channels": [
        Case("pingpong", 8, 2),
        *(Case(work, size, 2) for work in ("topic", "call") for size in (8, 64, 1 << 10, 32 << 10)),
        *(Case(work, 8, 2, condition) for condition in ("asleep", *BUSY) for work in ("topic", "call")),
        *(Case("fanout", size, ranks) for ranks in (2, 8) for size in (4 << 10, 64 << 20)),
    ],
    "gasnetex": [
        *(Case(work, size, 2) for work in ("pingpong", "stream") for size in (8, 1 << 10)),
        *(Case(work, size, ranks) for work, size in (("barrier", 0), ("allreduce", 8)) for ranks in (2, 8)),
    ],
    "threaded": [Case(work, 8, 2, condition) for condition in ("used", "progress") for work in ("pingpong", "stream")],
    "busy": [
        *(Case(work, 8, 2, condition) for condition in BUSY for work in ("pingpong", "queue")),
        *(Case("barrier", 0, ranks, "busy2") for ranks in (2, 4, 8)),
    ],
    "sweep": [Case("bulk", size, 2) for size in sorted([0, (64 << 10) + 8, *(8 << power for power in range(24))])],
}


def parse(text: str) -> list[Case]:
    if text in GROUPS:
        return GROUPS[text]
    match text.split(":"):
        case [work, size, ranks, *rest] if size.isdecimal() and ranks.isdecimal() and ":".join(rest) in CONDITIONS:
            return [Case(work, int(size), int(ranks), *rest)]
    raise argparse.ArgumentTypeError(f"{text!r} is no group, and not WORK:BYTES:RANKS[:CONDITION], such as stream:64:2")
