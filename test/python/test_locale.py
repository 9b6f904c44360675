"""Nothing that tsfuser reads or writes depends on the locale of the program that hosts it."""

import json
import subprocess

import pytest
from support import DEVICE, ROOT, build_library, run_python

# German writes 1.234,5. Each of these is a way in which a host program adopts that.
ADOPTIONS = {
    "c": 'locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")',
    "c++": "ctypes.CDLL(sys.argv[1]).adoptGerman()",
}

SETS_THE_GLOBAL_LOCALE = """
#include <locale>
extern "C" void adoptGerman() { std::locale::global(std::locale("de_DE.UTF-8")); }
"""

PROGRAM = """
import ctypes, json, locale, sys, torch, tsfuser
from graphs import programs_of

SOURCE = "(torch.tanh(x * 0.5) + 1.75 + x * 2.5e-3 + x / 1234567.5).view([-1, 1500]).sum(1)"
scripted = torch.jit.CompilationUnit("def curve(x):\\n    return " + SOURCE + "\\n").curve
torch.manual_seed(0)
x = torch.rand(2, 3000, device={device!r})
released = torch.jit.load({fixture!r}, map_location={device!r})

{adoption}

fused = tsfuser.optimize(scripted)
torch.testing.assert_close(fused(x), eval(SOURCE))
torch.testing.assert_close(released.squash(x), x.tanh() * 0.5)
stats = tsfuser.stats()
assert stats.launches >= 2 and stats.fallbacks == 0
texts = [programs_of(fused.graph), [kernel.source for kernel in tsfuser.explain(fused, x).kernels]]
print(json.dumps(dict(texts=texts, compiled=stats.compiled, point=locale.localeconv()["decimal_point"])))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locale")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", folder / "de_DE.UTF-8"], check=True)
    library = build_library(folder, SETS_THE_GLOBAL_LOCALE)

    def run_after(adoption, cache):
        fixture = str(ROOT / "test/fixtures/saved_version_1.pt")
        program = PROGRAM.format(device=DEVICE, fixture=fixture, adoption=adoption)
        return json.loads(run_python("-c", program, library, LOCPATH=folder, TSFUSER_CACHE_DIR=cache).stdout)

    return run_after


@pytest.mark.parametrize("adoption", ADOPTIONS.values(), ids=ADOPTIONS)
def test_groups_kernels_and_cache_entries_are_the_same_under_a_decimal_comma(run, adoption, tmp_path):
    german, plain = run(adoption, tmp_path), run("", tmp_path)
    assert (german["point"], plain["point"]) == (",", ".")
    assert german["texts"] == plain["texts"]
    assert german["compiled"] > 0 and plain["compiled"] == 0
