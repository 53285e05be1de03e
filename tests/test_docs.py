"""Every code block in the docs, every docstring example and every example program runs."""

import doctest
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import interop
from interop.testing.suite.isolation import run_isolated

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FIVE = ("torch", "tensorflow", "paddle", "jax")

RUN_PAGES = r"""
    import os, re, shlex, subprocess, sys, tempfile, warnings
    import interop, jax, paddle, tensorflow, torch

    warnings.simplefilter("error")
    for page in sys.argv[1:]:
        with open(page, encoding="utf-8") as file, tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            namespace = {"__name__": "__main__"}
            for language, block in re.findall(r"^```(python|console)\n(.*?)^```", file.read(), re.M | re.S):
                if language == "python":
                    exec(compile(block, page, "exec"), namespace)
                for line in re.findall(r"^\$ interop (.*)", block, re.M) if language == "console" else ():
                    subprocess.run([sys.executable, "-m", "interop", *shlex.split(line)], check=True)
            os.chdir("/")
"""


@pytest.mark.needs(*FIVE, "safetensors", "array_api_strict", "pyarrow")
def test_code_blocks():
    run_isolated(RUN_PAGES, *map(str, PAGES))


@pytest.mark.needs(*FIVE, "sklearn", "optax")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples(example):
    assert run_isolated(
        "import runpy, sys; runpy.run_path(sys.argv.pop(), run_name='__main__')", str(example)
    )


PACKAGE = Path(interop.__file__).parent
WITH_EXAMPLES = ["_core"] + [
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstrings(module):
    failed, tried = doctest.testmod(importlib.import_module(f"interop.{module}"), extraglobs={"np": np})
    assert (failed, tried > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
