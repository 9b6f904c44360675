"""Holds every row of the op table against eager, on PyTorch's OpInfo samples. From test/python:

    python -m op_campaign [--gradients] [--jobs N] [--dtypes K] [--samples N] [--only REGEX] [--seconds S]

It runs on the GPU if there is one, and otherwise in the emulator.
"""

import argparse
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gradients", action="store_true", help="check gradients in float64, and not values")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share the work")
    parser.add_argument("--dtypes", type=int, help="how many dtypes to try, each with one kind of sample (default: all)")
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="how many samples of each row and dtype")
    parser.add_argument("--only", default="", help="a regular expression over the rows' names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    return parser.parse_args()


def chosen_cases(source, options, device):
    import torch

    from op_campaign import samples

    chooser = random.Random(f"{options.seed} {source.name}")
    torch.manual_seed(options.seed)

    def choose(cases):
        return samples.choose([c for c in cases if re.search(options.only, c.row)], options.samples, chooser)

    def thin(items):
        """Enough to reach each overload, as recording all of them takes longer than the slice itself."""
        return chooser.sample(items, min(len(items), 12 * options.samples))

    supported = source.dtypes(device)
    if options.gradients:
        return choose(source.cases(device, torch.float64, "smooth", thin)) if torch.float64 in supported else []
    if options.dtypes is None:
        plans = [(dtype, source.kinds) for dtype in samples.DTYPES]
    else:
        dtypes = chooser.sample(supported, min(options.dtypes, len(supported)))
        plans = [(dtype, [chooser.choice(source.kinds)]) for dtype in dtypes]
    groups = [[c for kind in kinds for c in source.cases(device, dtype, kind, thin)] for dtype, kinds in plans]
    return [case for group in [*groups, source.errors(device)] for case in choose(group)]


def run_shard(options, shard):
    """Returns counts of the outcomes, and the rows that it tried."""
    deadline = time.monotonic() + options.seconds
    import torch

    if not torch.cuda.is_available():
        os.environ["TSFUSER_EMULATE"] = "1"
    import support
    from op_campaign import checks, exceptions, samples

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    sources = [s for s in samples.sources() if s.may_reach(options.only)][shard :: options.jobs]
    cases = [case for source in sources for case in chosen_cases(source, options, support.DEVICE)]
    random.Random(options.seed).shuffle(cases)  # a run that is cut short has seen some of everything
    counts, rows = Counter(), set()
    for case in cases:
        if time.monotonic() > deadline:
            counts["not run"] += 1
            continue
        rows.add(case.row)
        try:
            with support.single_ops():
                checked = (checks.check_gradients if options.gradients else checks.check_values)(case)
            counts["fused and right" if checked else "refused, as by eager"] += 1
        except Exception as error:
            text = f"{case}: {type(error).__name__}: {' '.join(str(error).split())}"
            listed = exceptions.UNFUSED if isinstance(error, checks.Unfused) else exceptions.DIFFERENT
            is_exempt = exceptions.is_exempt(listed, samples.base_name(case.row), text)
            counts["listed exceptions" if is_exempt else "failed"] += 1
            if not is_exempt:
                print(text[:700], flush=True)
    return counts, rows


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
