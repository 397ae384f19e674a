"""What the GPU benchmark measures, and what it aims for."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

MIB = 1 << 20
LIBRARIES = ("dc", "copy", "nccl", "gloo")

Figures = Mapping[str, float]
"""By library: seconds, or a case's own unit. What was not measured is nan."""


class Target(NamedTuple):
    unit: str
    value: Callable[[Figures], float]
    least: float = -math.inf
    most: float = math.inf

    def verdict(self, figures: Figures) -> str:
        value = self.value(figures)
        aim = f"at least {self.least:g}" if self.most == math.inf else f"at most {self.most:g}"
        if math.isnan(value):
            return f"not measured ({aim} {self.unit})"
        met = self.least <= value <= self.most
        return f"{value:.2f} {self.unit}: {'met' if met else 'MISSED'} ({aim})"


class Row(NamedTuple):
    title: str
    shape: str
    size: int
    ranks: int = 2
    nodes: int = 1
    peers: tuple[str, ...] = ("copy", "nccl", "gloo")
    target: Target | None = None

    def cell(self, value: float) -> str:
        scale, unit = {"beside-product": (100, "%"), "memory": (1 / MIB, "MiB")}.get(
            self.shape, (1e6, "us")
        )
        return "-" if math.isnan(value) else f"{value * scale:.1f} {unit}"


def _of_the_copy(ranks: int, least: float) -> Target:
    """Each rank's bytes are read once and written once, as those of one copy are."""
    return Target("% of the copy", lambda of: 100 * ranks * of["copy"] / of["dc"], least)


def _latency(most: float) -> Target:
    return Target("us", lambda of: 1e6 * of["dc"], most=most)


def rows(mps: bool) -> list[Row]:
    large = 256 * MIB
    kept = Target("% of its speed", lambda of: 100 * of["dc"], 90)
    over_nccl = Target("times NCCL", lambda of: of["nccl"] / of["dc"], 1.2)
    pool = Target("MiB", lambda of: of["dc"] / MIB, most=256)
    return [
        *(
            Row(
                f"{shape}, 256 MiB, {ranks} ranks",
                shape,
                large,
                ranks,
                target=_of_the_copy(ranks, 90),
            )
            for shape in ("all-reduce", "all-to-all")
            for ranks in (2, 4, 8)
        ),
        Row("all-reduce, 128 B, back to back", "all-reduce", 128, target=_latency(30)),
        Row("the same, a kernel between", "after-kernel", 128, target=_latency(30 if mps else 500)),
        Row(
            "product beside 64 MiB, 2 daemons",
            "beside-product",
            64 * MIB,
            nodes=2,
            peers=("nccl",),
            target=None if mps else kept,
        ),
        Row(
            "strided pack, rows of 256 B",
            "strided",
            large,
            peers=("copy",),
            target=_of_the_copy(2, 75),
        ),
        *(
            Row(
                f"all-reduce, {size} MiB, 2 daemons",
                "all-reduce",
                size * MIB,
                nodes=2,
                target=over_nccl,
            )
            for size in (16, 256)
        ),
        Row("daemon's memory beyond its context", "memory", large, peers=(), target=pool),
    ]
