"""Figures as Markdown tables and as JSON."""

import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Record = dict[str, Any]  # named figures; times are in seconds, and sizes in bytes
Results = dict[str, dict[str, Record]]  # by workload, and then by backend


def cell(value: float | None, form: str = ".0f", scale: float = 1) -> str:
    return "-" if value is None else format(value * scale, form)


def print_table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    """The first column is aligned to the left, and the others to the right. A table without rows is left out."""
    names, *body = lines = [[str(item) for item in row] for row in (header, *rows)]
    if not body:
        return
    first, *widths = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    print()
    for label, *cells in (names, rule, *body):
        print("|", " | ".join([label.ljust(first), *map(str.rjust, cells, widths)]), "|", flush=True)


def print_by_backend(
    title: str, results: Results, figure: str, form: str, scale: float = 1, *, mean: bool = False
) -> None:
    """One figure, with a row for each workload and a column for each backend.

    With `mean`, a last row has the geometric mean of each column that has no gap.
    """
    backends = list(dict.fromkeys(backend for records in results.values() for backend in records))
    rows = {name: [records.get(backend, {}).get(figure) for backend in backends] for name, records in results.items()}
    rows = {name: values for name, values in rows.items() if any(value is not None for value in values)}
    if mean and len(rows) > 1:
        columns = zip(*rows.values(), strict=True)
        rows["geometric mean"] = [statistics.geometric_mean(column) if all(column) else None for column in columns]
    print_table([title, *backends], ([name, *(cell(v, form, scale) for v in values)] for name, values in rows.items()))


def write_json(path: str | Path, figures: Record) -> None:
    Path(path).write_text(json.dumps(figures, indent=1))


def append_record(path: Path, record: Record) -> None:
    """Adds one line of JSON, so that a run that is cut short keeps what it has."""
    with path.open("a") as file:
        file.write(f"{json.dumps(record)}\n")


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]
