"""The calls that the campaign does not hold against eager, and the reasons. docs/ops.md lists them."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Exemption:
    ops: str  # names without overload or in-place mark, with spaces between them
    symptom: str  # a regular expression over the case and what went wrong
    reason: str


# The results are eager's, because the call runs unfused.
UNFUSED = []

# The call is fused, and its result or error differs from eager's.
DIFFERENT = []


def is_exempt(exemptions, op, text):
    name = op if op.startswith("__") else op.removesuffix("_")
    return any(name in e.ops.split() and re.search(e.symptom, text, re.DOTALL) for e in exemptions)
