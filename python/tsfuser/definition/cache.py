"""Equal definitions share one Program."""

import itertools
import threading
from collections import OrderedDict
from typing import ClassVar

from tsfuser.definition.program import Program
from tsfuser.definition.steps import Step
from tsfuser.definition.values import require


class FusionCache:
    """The process's definitions. Past `max_fusions` it forgets the least recently defined, which keep working."""

    _instance: ClassVar["FusionCache"]

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._programs: OrderedDict[str, Program] = OrderedDict()
        self._max_fusions = 8192
        self._lookups = 0
        self._hits = 0
        self._ids = itertools.count()  # never restarted, so that an old id cannot come to mean another definition

    @classmethod
    def get(cls, max_fusions: int | None = None) -> "FusionCache":
        if max_fusions is not None:
            require(max_fusions > 0, f"max_fusions must be positive, not {max_fusions}")
            cls._instance._max_fusions = max_fusions
        return cls._instance

    @classmethod
    def reset(cls) -> None:
        """Forgets every definition and its id. Compiled kernels stay in the kernel cache."""
        with cls._instance._lock:
            cls._instance._programs.clear()
            cls._instance._lookups = cls._instance._hits = 0

    def num_fusions(self) -> int:
        return len(self._programs)

    def stats(self) -> str:
        return f"{self.num_fusions()} fusions, {self._lookups} look-ups, {self._hits} hits"

    def print_stats(self) -> None:
        print(self.stats())

    def program(self, steps: list[Step]) -> Program:
        key = "\n".join(map(str, steps))
        with self._lock:
            program = self._programs.get(key)
            if program is None:
                program = self._programs[key] = Program(next(self._ids), list(steps))
            else:
                self._hits += 1
            self._lookups += 1
            self._programs.move_to_end(key)
            while len(self._programs) > self._max_fusions:
                self._programs.popitem(last=False)
            return program

    def numbered(self, number: int) -> Program:
        with self._lock:
            found = [program for program in self._programs.values() if program.number == number]
        require(found, f"the cache has no definition with the id {number!r}. It forgets ids when it is reset or full")
        return found[0]


FusionCache._instance = FusionCache()
