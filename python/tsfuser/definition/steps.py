"""A definition as plain data: the calls that made it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tsfuser.definition.handles import Handle, Scalar, Tensor
from tsfuser.definition.values import DefinitionError, Printable, require


def spell(argument: Any) -> str:
    """Python that gives `argument` back."""
    if isinstance(argument, list):
        return f"[{', '.join(map(spell, argument))}]"
    if isinstance(argument, float) and not math.isfinite(argument):
        return f'float("{argument}")'
    if isinstance(argument, complex):
        return f"complex({spell(argument.real)}, {spell(argument.imag)})"
    return repr(argument)


@dataclass(frozen=True)
class Step:
    call: str  # the attribute of `fd`, such as "ops.add"
    operands: tuple[Any, ...]
    options: dict[str, Any]
    results: tuple[Handle, ...]
    unpacks: bool  # whether the call returns a sequence

    @property
    def schedules(self) -> bool:
        return self.call.startswith("sched.")

    def __str__(self) -> str:
        arguments = [*map(spell, self.operands), *(f"{name}={spell(value)}" for name, value in self.options.items())]
        targets = spell(list(self.results)) if self.unpacks else "".join(map(repr, self.results))
        return f"{targets} = " * bool(targets) + f"fd.{self.call}({', '.join(arguments)})"


class Recorder:
    """Collects the steps of one definition."""

    def __init__(self, max_length: int) -> None:
        self.steps: list[Step] = []
        self.ops: Any = None  # the definition's `fd.ops`, which the operators and methods of its handles call
        self.max_length = max_length
        self.is_defined = False  # from then on only the schedule may grow
        self.has_run = False
        self._length = 0
        self._values = 0
        self._retracted: set[Handle] = set()

    def record(self, call: str, ranks: Sequence[int | None], *operands: Any, **options: Any) -> Step:
        """Adds a step with a result for each of `ranks`: a tensor of that rank, or for None a scalar."""
        return self._add(call, ranks, operands, options, unpacks=len(ranks) > 1)

    def record_sequence(self, call: str, ranks: Sequence[int | None], *operands: Any) -> Step:
        return self._add(call, ranks, operands, {}, unpacks=True)

    def retract(self, result: Handle) -> None:
        """Takes back the step that made `result` alone, if nothing has been recorded since."""
        is_latest = result not in self._retracted and [last.index for last in self.steps[-1].results] == [result.index]
        if is_latest and not self.is_defined:
            self.steps.pop()
            self._values -= 1
            self._length -= 1
            self._retracted.add(result)

    def _add(
        self, call: str, ranks: Sequence[int | None], operands: Sequence[Any], options: dict[str, Any], unpacks: bool
    ) -> Step:
        numbered = enumerate(ranks, self._values)
        results = tuple(Scalar(self, k) if rank is None else Tensor(self, k, rank) for k, rank in numbered)
        plain_options = {name: self._plain(call, value) for name, value in options.items()}
        step = Step(call, tuple(self._plain(call, value) for value in operands), plain_options, results, unpacks)
        if step.schedules:
            require(not self.has_run, f"fd.{call}: the definition has been executed, so its schedule is final")
        else:
            require(not self.is_defined, f"fd.{call}: the definition is complete, so nothing can be added to it")
            limit = f"the definition is longer than its max_length of {self.max_length} steps"
            require(self._length < self.max_length, f"{limit}. Split it, or pass FusionDefinition a larger max_length")
            self._length += 1
        self._values += len(results)
        self.steps.append(step)
        return step

    def _plain(self, call: str, argument: Any) -> Any:
        """A copy of `argument` that `spell` can write, and that later changes by the caller do not affect."""
        if isinstance(argument, Handle):
            require(argument.owner is self, f"fd.{call}: {argument!r} belongs to another definition")
            require(argument not in self._retracted, f"fd.{call} cannot take a comparison that Python has branched on")
            return argument
        if argument is None or isinstance(argument, bool | Printable):
            return argument
        if isinstance(argument, int):
            require(-(2**63) <= argument < 2**63, f"fd.{call}: {argument} does not fit in 64 bits")
            return int(argument)
        if isinstance(argument, float):
            return float(argument)
        if isinstance(argument, complex):
            return complex(argument)
        if isinstance(argument, list | tuple | range):
            return [self._plain(call, element) for element in argument]
        if isinstance(argument, dict):
            return {self._plain(call, key): self._plain(call, value) for key, value in argument.items()}
        hint = " Declare a torch.Tensor with fd.from_pytorch." * (type(argument).__module__.startswith("torch"))
        raise DefinitionError(f"fd.{call} cannot take a {type(argument).__name__}.{hint}")
