"""One process's share of the campaign."""

import logging
import random
import re
import time
import warnings
from collections import Counter
from functools import partial

import torch
from support import DEVICE, single_ops

from op_campaign import checks, exceptions, samples


def batches(source, options):
    """The (dtype, kinds of sample) that `options` ask of `source`."""
    chooser, supported = random.Random(f"{options.seed} {source.name}"), source.dtypes(DEVICE)
    if options.gradients:
        return [(torch.float64, ["smooth"])] if torch.float64 in supported else []
    if options.dtypes is None:
        return [(None, ["error"])] + [(dtype, source.kinds) for dtype in samples.DTYPES]
    dtypes = chooser.sample(supported, min(options.dtypes, len(supported)))
    return [(None, ["error"])] + [(dtype, [chooser.choice(source.kinds)]) for dtype in dtypes]


def cases_of(source, dtype, kinds, options):
    chooser = random.Random(f"{options.seed} {source.name} {dtype}")
    torch.manual_seed(options.seed)

    def thin(items):
        """Enough to reach each overload, as recording all of them takes longer than a slice itself."""
        return chooser.sample(items, min(len(items), 12 * options.samples))

    cases = [case for kind in kinds for case in source.cases(DEVICE, dtype, kind, thin)]
    return samples.choose([case for case in cases if re.search(options.only, case.row)], options.samples, chooser)


def fails_under_dynamo_alone(case, check):
    try:
        check(case, partial(checks.CompiledProgram, backend="eager"))
    except Exception as error:
        return not isinstance(error, checks.Unfused)
    return False


def outcome(case, options):
    check = checks.check_gradients if options.gradients else checks.check_values
    program = checks.CompiledProgram if options.compile else checks.Program
    try:
        with single_ops():
            return "fused and right" if check(case, program) else "refused, as by eager"
    except Exception as error:
        text = f"{case}: {type(error).__name__}: {' '.join(str(error).split())}"
        listed = exceptions.UNFUSED if isinstance(error, checks.Unfused) else exceptions.DIFFERENT
        if exceptions.is_exempt(listed, samples.base_name(case.row), text):
            return "listed exceptions"
        if options.compile and fails_under_dynamo_alone(case, check):
            return "failed under Dynamo alone"
        print(text[:700], flush=True)
        return "failed"


def run(options, shard):
    deadline = time.monotonic() + options.seconds
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)  # fake tensors log each error that they raise
    torch.set_num_threads(1)
    sources = [source for source in samples.sources() if source.may_reach(options.only)]
    work = [(source, *batch) for source in sources for batch in batches(source, options)]
    random.Random(options.seed).shuffle(work)  # a run that is cut short has seen some of everything
    counts, rows = Counter(), set()
    for batch in work[shard : options.batches : options.jobs]:
        if time.monotonic() > deadline:
            counts["batches not run"] += 1
            continue
        for case in cases_of(*batch, options):
            rows.add(case.row)
            counts[outcome(case, options)] += 1
    return counts, rows
