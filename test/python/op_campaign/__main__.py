"""Holds every row of the op table against eager, on PyTorch's OpInfo samples. From test/python:

    python -m op_campaign [--gradients] [--compile] [--jobs N] [--dtypes K] [--samples N] [--only REGEX] [--seconds S]

It runs on the GPU if there is one, and otherwise in the emulator.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gradients", action="store_true", help="check gradients in float64, and not values")
    parser.add_argument("--compile", action="store_true", help="use torch.compile with tsfuser's back end")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share the work")
    parser.add_argument(
        "--dtypes", type=int, help="how many dtypes to try, each with one kind of sample (default: all)"
    )
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="how many samples of each row and dtype")
    parser.add_argument("--only", default="", help="a regular expression over the rows' names")
    parser.add_argument("--batches", type=int, help="how many pairs of an op and a dtype to draw (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    return parser.parse_args()


def run_shard(options, shard):
    """Returns counts of the outcomes, and the rows that it tried."""
    # Imported after the fork, so that each process starts CUDA for itself.
    import torch

    if not torch.cuda.is_available():
        os.environ["TSFUSER_EMULATE"] = "1"
    from op_campaign.runner import run

    return run(options, shard)


def main():
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="tsfuser-ops-") as cache:
        os.environ.setdefault("TSFUSER_CACHE_DIR", cache)
        os.environ["TSFUSER_STRICT"] = "1"
        if options.jobs == 1:
            shards = [run_shard(options, 0)]
        else:
            with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
                shards = list(pool.map(run_shard, [options] * options.jobs, range(options.jobs)))
    counts = sum((counts for counts, _ in shards), Counter())
    rows = set().union(*(rows for _, rows in shards))
    print(f"{len(rows)} rows: " + ", ".join(f"{n} {outcome}" for outcome, n in counts.most_common()))
    return 1 if counts["failed"] or not counts["fused and right"] else 0


if __name__ == "__main__":
    sys.exit(main())
