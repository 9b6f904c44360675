"""The check of `make lint` that includes point one way."""

import subprocess

import pytest
from support import ROOT, run_python


@pytest.fixture
def check(tmp_path):
    def run(includes):
        for name, included in includes.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("".join(f'#include "{each}"\n' for each in included))
        subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
        return run_python(ROOT / "cmake/check_includes.py", tmp_path, check=False)

    return run


def test_includes_that_point_one_way_pass(check):
    result = check(
        {
            "top/main.cpp": ["top/main.h", "top/a/x.h", "low/z.h", "vector"],
            "top/main.h": [],
            "top/a/x.h": ["top/a/y.h", "top/error.h"],
            "top/a/y.h": ["top/a/x.h"],  # inside one unit
            "top/error.h": [],
            "low/z.h": [],
        }
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    "includes",
    [
        {"one/a/x.h": ["two/y.h"], "two/y.h": ["one/b/z.h"], "one/b/z.h": []},
        {"top/a/x.h": ["top/b/y.h"], "top/b/y.h": ["top/c/z.h"], "top/c/z.h": ["top/a/w.h"], "top/a/w.h": []},
        {"top/loose.cpp": ["top/a/x.h"], "top/a/x.h": ["top/loose.h"], "top/loose.h": []},
        {"top/same.cpp": ["top/same/x.h"], "top/same/x.h": ["top/same.h"], "top/same.h": []},
    ],
    ids=["top folders", "subfolders", "a loose file and its header", "a loose file and a folder of its name"],
)
def test_a_cycle_fails_and_its_includes_are_named(check, includes):
    result = check(includes)
    assert result.returncode == 1
    heading, *lines = result.stdout.splitlines()
    assert "form a cycle" in heading
    assert sorted(lines) == sorted(f"  {file}:1 includes {each}" for file in includes for each in includes[file])


def test_every_cycle_is_reported_and_relative_includes_count(check):
    result = check(
        {"top/a/x.h": ["../b/x.h"], "top/b/x.h": ["top/a/x.h"], "top/c.h": ["d.h"], "top/d.h": ["top/c.h"]},
    )
    assert result.stdout.count("form a cycle") == 2
    assert "top/a/x.h:1 includes top/b/x.h" in result.stdout
