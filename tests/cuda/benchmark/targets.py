"""What the GPU benchmark measures, and what it aims for."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

KIB, MIB = 1 << 10, 1 << 20
SYMMETRIC = ("one-shot", "two-shot")
"""PyTorch's all-reduce kernels on symmetric memory."""
LIBRARIES = ("dc", "copy", *SYMMETRIC, "nccl", "gloo")

_UNITS = {"beside-product": (100, "%"), "paced-product": (100, "%"), "memory": (1 / MIB, "MiB")}

Figures = Mapping[str, float]
"""By library: seconds, or a case's own unit. A case that was only checked gives nan."""


class Setting(NamedTuple):
    """Where the ranks are and whose kernels do the work. Each setting has a table of its own."""

    title: str
    suffix: str  # of its checks' names
    mps: bool = False
    kernels: str = "daemon"
    shares_gpu: bool = True


PLAIN = Setting("without MPS", "")
UNDER_MPS = Setting("under MPS", " under MPS", mps=True)
SHARING = Setting("the ranks' kernels under MPS", ", ranks' kernels under MPS", True, "rank")
SPREAD = Setting("the ranks' kernels, a GPU each", ", a GPU each", False, "rank", shares_gpu=False)
SETTINGS = PLAIN, UNDER_MPS, SHARING, SPREAD


class Target(NamedTuple):
    unit: str
    value: Callable[[Figures], float]
    least: float = -math.inf
    most: float = math.inf

    def _value(self, figures: Figures) -> float:
        return self.value({**dict.fromkeys(LIBRARIES, math.nan), **figures})

    def is_settled(self, figures: Figures) -> bool:
        return not math.isnan(self._value(figures))

    def verdict(self, figures: Figures) -> str:
        value = self._value(figures)
        aim = f"at least {self.least:g}" if self.most == math.inf else f"at most {self.most:g}"
        if math.isnan(value):
            return f"not measured ({aim} {self.unit})"
        met = self.least <= value <= self.most
        return f"{value:.2f} {self.unit}: {'met' if met else 'MISSED'} ({aim})"


class Row(NamedTuple):
    title: str
    shape: str
    size: int  # bytes, or the milliseconds of the kernel ahead of a gate
    ranks: int = 2
    nodes: int = 1
    peers: tuple[str, ...] = ("copy", "nccl", "gloo")
    target: Target | None = None
    variables: tuple[tuple[str, str], ...] = ()  # of our own ranks

    def cell(self, value: float) -> str:
        scale, unit = _UNITS.get(self.shape, (1e6, "us"))
        return "correct" if math.isnan(value) else f"{value * scale:.1f} {unit}"


def _of_the_copy(ranks: int, least: float) -> Target:
    """Each rank's bytes are read once and written once, as those of one copy are."""
    return Target("% of the copy", lambda of: 100 * ranks * of["copy"] / of["dc"], least)


def _latency(most: float) -> Target:
    return Target("us", lambda of: 1e6 * of["dc"], most=most)


def _peers(shape: str, ranks: int) -> tuple[str, ...]:
    """PyTorch's kernels wait for each other, and those of 8 ranks do not fit one GPU together."""
    return ("copy", "nccl", "gloo", *(SYMMETRIC if shape == "all-reduce" and ranks <= 4 else ()))


_KEPT = Target("% of its speed", lambda of: 100 * of["dc"], 90)
_IN_PLACE = ("BENCH_MEMORY", "dc_alloc")


def _beats(peers: tuple[str, ...]) -> Target:
    """It is settled only by the figures of them all."""

    def ratio(of: Figures) -> float:
        times = [of[peer] for peer in peers]
        return math.nan if any(map(math.isnan, times)) else min(times) / of["dc"]

    return Target("times the best peer", ratio, 1)


def _size(size: int) -> str:
    unit, name = next(each for each in ((MIB, "MiB"), (KIB, "KiB"), (1, "B")) if size >= each[0])
    return f"{size // unit} {name}"


def _rows_of_the_ranks(ranks: int, shares_gpu: bool) -> list[Row]:
    """Small operations have an empty kernel between them, as a program's would."""
    nccl = () if shares_gpu else ("nccl",)
    of_the_copy = _of_the_copy(ranks, 90) if shares_gpu else None

    def row(
        title: str, shape: str, size: int, peers: tuple[str, ...], target: Target | None
    ) -> Row:
        title = f"{title}, {_size(size)}, {ranks} ranks"
        return Row(title, shape, size, ranks, 1, peers, target, (_IN_PLACE,))

    return [
        row("latency", "after-kernel", 128, (), _latency(10)),
        *(
            row("all-reduce", "after-kernel", size, SYMMETRIC + nccl, _beats(SYMMETRIC))
            for size in (128, 4 * KIB, 32 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB)
        ),
        row("all-reduce", "all-reduce", 256 * MIB, ("copy", *SYMMETRIC, *nccl), of_the_copy),
        row("all-to-all", "all-to-all", 256 * MIB, ("copy", *nccl), of_the_copy),
        *(
            row("from cudaMalloc", "after-kernel", size, (), None)._replace(variables=())
            for size in (128, MIB, 16 * MIB, 256 * MIB)
        ),
        row("product, every 2 ms", "paced-product", 25 * MIB, nccl, _KEPT if ranks == 2 else None),
    ]


def _rows_for_tuning(ranks: int) -> list[Row]:
    """The library's defaults are to be chosen from these."""

    def row(title: str, shape: str, size: int, variable: str, value: object) -> Row:
        variables = _IN_PLACE, (variable, str(value))
        return Row(f"{title}, {_size(size)}", shape, size, ranks, 1, (), None, variables)

    cases = [("all-reduce", "after-kernel", size * MIB) for size in (1, 16, 256)]
    cases.append(("product", "paced-product", 25 * MIB))
    return [
        *(
            row(f"{blocks} blocks: {title}", shape, size, "DC_DEVICE_BLOCKS", blocks)
            for title, shape, size in cases
            for blocks in (8, 16, 32, 64)
        ),
        *(
            row(f"{way}: all-to-all", "all-to-all", size * MIB, "DC_DEVICE_COPY_BYTES", least)
            for size in (4, 16, 64, 256)
            for way, least in (("kernel", "64GiB"), ("copy engines", "64KiB"))
        ),
    ]


def rows(setting: Setting, gpus: int) -> list[Row]:
    """`gpus` is how many have peer access to each other."""
    if setting.kernels == "daemon":
        return _rows_of_the_daemon(setting.mps)
    sizes = (
        [2, 4] if setting.shares_gpu else [ranks for ranks in (2, 4, 8) if ranks <= max(2, gpus)]
    )
    return [
        *(row for ranks in sizes for row in _rows_of_the_ranks(ranks, setting.shares_gpu)),
        # On one GPU, more ranks with 64 blocks each would not fit together.
        *_rows_for_tuning(2 if setting.shares_gpu else sizes[-1]),
    ]


def _rows_of_the_daemon(mps: bool) -> list[Row]:
    large, gate = 256 * MIB, 50
    switch = 30 if mps else 500
    between = ("nccl", "gloo", *SYMMETRIC)
    summing = _peers("all-reduce", 2)
    over_nccl = Target("times NCCL", lambda of: of["nccl"] / of["dc"], 1.2)
    pool = Target("MiB", lambda of: of["dc"] / MIB, most=256)
    return [
        *(
            Row(
                f"{shape}, 256 MiB, {ranks} ranks",
                shape,
                large,
                ranks,
                peers=_peers(shape, ranks),
                target=_of_the_copy(ranks, 90),
            )
            for shape in ("all-reduce", "all-to-all")
            for ranks in (2, 4, 8)
        ),
        Row(
            "all-reduce, 128 B, back to back", "all-reduce", 128, peers=summing, target=_latency(30)
        ),
        Row(
            "128 B, an empty kernel between",
            "after-kernel",
            128,
            peers=between,
            target=_latency(switch),
        ),
        Row(
            "128 B, a 10 ms kernel between",
            "after-compute",
            128,
            peers=between,
            target=_latency(switch + gate),
        ),
        Row("all-reduce, 1 MiB, back to back", "all-reduce", MIB, peers=summing),
        *(
            Row(
                f"gate after a {length} ms kernel",
                "gate",
                length,
                1,
                peers=(),
                target=_latency(gate),
            )
            for length in (1, 10, 100)
        ),
        Row(
            "product beside 64 MiB, 2 daemons",
            "beside-product",
            64 * MIB,
            nodes=2,
            peers=("nccl",),
            target=None if mps else _KEPT,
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
