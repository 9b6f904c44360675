"""The list of released C++ headers in docs/installing.md."""

import re

from support import ROOT

HEADER = r"((?:fuser|kernel_cache|jit_pass)/[\w/]+\.h)"
RELEASED = set(re.findall(rf"^\| `{HEADER}`", (ROOT / "docs/installing.md").read_text(), re.MULTILINE))


def test_every_released_header_is_where_the_list_says():
    assert RELEASED
    assert [header for header in RELEASED if not (ROOT / header).is_file()] == []


def test_the_examples_include_only_released_headers():
    sources = [*ROOT.glob("examples/**/*.cpp"), *ROOT.glob("test/installed/*.cpp")]
    included = {header for source in sources for header in re.findall(rf'#include ["<]{HEADER}', source.read_text())}
    assert included
    assert included <= RELEASED
