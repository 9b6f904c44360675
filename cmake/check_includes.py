"""Checks that the C++ includes point one way, and prints those that form a cycle.

The rule holds between the top folders, and inside each top folder between its units. A unit is a subfolder, or a
loose file together with its header.
"""

import argparse
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')
PATTERNS = ["*.cpp", "*.h", "*.cuh"]

# For each unit, the units that it includes, each with the lines that do so.
Graph = dict[str, dict[str, list[str]]]


def source_files(root: Path) -> set[Path]:
    """Those that git tracks or would add, relative to the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *PATTERNS]
    names = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout.split("\0")
    return {Path(name) for name in names if (root / name).is_file()}


def unit(file: Path, depth: int) -> str:
    """The folder of that depth which holds the file, or else the file without its ending."""
    if len(file.parts) > depth:
        return "".join(f"{part}/" for part in file.parts[:depth])
    return f"{file.with_suffix('')}.*"


def include_graph(root: Path) -> Graph:
    graph: Graph = defaultdict(lambda: defaultdict(list))
    files = source_files(root)
    by_location = {(root / file).resolve(): file for file in files}
    for file in sorted(files):
        for number, line in enumerate((root / file).read_text(encoding="utf-8").splitlines(), start=1):
            if not (match := INCLUDE.match(line)):
                continue
            beside, from_root = ((root / folder / match[1]).resolve() for folder in (file.parent, ""))
            if included := by_location.get(beside) or by_location.get(from_root):
                depth = 2 if file.parts[0] == included.parts[0] else 1
                if unit(file, depth) != unit(included, depth):
                    graph[unit(file, depth)][unit(included, depth)].append(f"{file}:{number} includes {included}")
    return graph


def cycles(graph: Graph) -> Iterator[list[str]]:
    """Each cycle, as units that include the next one. It starts with the edge that has the fewest includes.

    That edge is the likeliest to point the wrong way, so the search goes on without it.
    """
    remaining = {source: list(targets) for source, targets in graph.items()}
    while True:
        try:
            TopologicalSorter(remaining).prepare()
            return
        except CycleError as error:
            units: list[str] = error.args[1][::-1]
        source, target = min(pairwise(units), key=lambda edge: len(graph[edge[0]][edge[1]]))
        remaining[source].remove(target)
        first = units.index(source)
        yield units[first:-1] + units[: first + 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).parents[1], help="a git checkout")
    graph = include_graph(parser.parse_args().root)
    found = list(cycles(graph))
    for cycle in found:
        print(f"These includes form a cycle, {' -> '.join(cycle)}:")
        (source, target), *others = pairwise(cycle)
        for line in graph[source][target]:
            print(f"  {line}")
        for source, target in others:
            line, *more = graph[source][target]
            print(f"  {line}" + f" (and {len(more)} more from {source} to {target})" * bool(more))
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
