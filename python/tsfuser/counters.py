"""Totals of what tsfuser has done in this process."""

from dataclasses import astuple, dataclass

from tsfuser import _C


@dataclass(frozen=True)
class Stats:
    """Subtract an earlier reading from a later one to see what happened between them."""

    compiled: int  # kernels that went through a compiler
    disk_hits: int  # kernels read from the disk cache instead
    launches: int
    fallbacks: int  # calls of a group that ran unfused
    captures: int = 0  # graphs that were captured to be replayed
    replays: int = 0  # calls of a group that were replays
    replay_bytes: int = 0  # what the graphs and their arenas hold now

    def __sub__(self, earlier: "Stats") -> "Stats":
        return Stats(*(now - then for now, then in zip(astuple(self), astuple(earlier), strict=True)))


def stats() -> Stats:
    """The counters now, over all threads."""
    return Stats(*_C.counters())
