"""Every code block in the manual, every docstring example and every example program runs."""

import contextlib
import doctest
import importlib
import inspect
import io
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import interop
import interop.backend
import interop.testing
from interop.testing.suite.isolation import run_forked

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FRAMEWORKS = ("jax", "paddle", "tensorflow", "torch")

# A Python block may be followed by a text block, which is what it prints.
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
FILE_NAME = re.compile(r"# (\w+\.py)\n")


def assert_shown(shown, printed):
    matches = doctest.OutputChecker().check_output
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert matches(shown, printed, flags), f"The page shows:\n{shown}\nThe output was:\n{printed}"


def run_command(line):
    program, *arguments = shlex.split(line)
    if program == "pytest":  # in this process, which has imported the frameworks
        with contextlib.redirect_stdout(io.StringIO()) as output:
            status = pytest.main(arguments)
        printed = output.getvalue()
    else:
        assert program == "interop", f"The tests cannot run `{line}`. Show it in a `sh` block."
        command = [sys.executable, "-m", program, *arguments]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")
        status, printed = done.returncode, done.stdout
    assert status == 0, f"`{line}` failed:\n{printed}"
    return printed


def run_page(page):
    """Runs the blocks in order, in an empty folder. One whose first line names a file is saved there too."""
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == len(re.findall("``` *(?:py|console)", text)), f"{page} has a block that is not run."
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.syspath_prepend(folder)
        for block in blocks:
            language, code, shown = block.groups()
            if language == "console":
                assert code.startswith("$ "), f"{page} has a console block with no command."
                for line, shown in COMMAND.findall(code):
                    assert_shown(shown or "...", run_command(line))
                continue
            if file_name := FILE_NAME.match(code):
                Path(file_name[1]).write_text(code, "utf-8")
                importlib.invalidate_caches()
            lines_before = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback shows the page
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(lines_before + code, page, "exec"), namespace)
            assert_shown(shown or "...", output.getvalue())


@pytest.mark.needs(*FRAMEWORKS, "safetensors", "array_api_strict", "pyarrow", "optax")
@pytest.mark.parametrize("uses_flax", [False, pytest.param(True, marks=pytest.mark.needs("flax"))])
def test_code_blocks(uses_flax):
    pages = [page for page in PAGES if ("from flax import" in page.read_text("utf-8")) == uses_flax]
    """The pages register backends, so they share one process of their own."""
    main = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    assert run_forked(main, __file__, *map(str, pages)).split("\n")[-2] == f"{len(pages)} pages ran."


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nx = 1\n```\n\n```python\nassert x == 2, 'untrue'\n```\n", "untrue"),
        ("```python\nprint(1)\n```\n\n```text\n2\n```\n", "The page shows"),
        ("- An item\n\n  ```python\n  x = 1\n  ```\n", "not run"),
        ("```console\n$ interop inspect absent\n```\n", "failed"),
        ("```console\n$ interop --help\nsomething else\n```\n", "The page shows"),
        ("```console\n$ make\n```\n", "cannot run"),
    ],
)
def test_a_wrong_page_fails(text, complaint, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        run_page(page)


@pytest.mark.needs(*FRAMEWORKS, "sklearn")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


def modules_with_examples():
    """Each needs the frameworks and packages that its examples import."""
    yield "_core"
    package = Path(interop.__file__).parent
    for path in sorted(package.rglob("*.py")):
        if ">>>" in (source := path.read_text("utf-8")):
            lists = map("".join, re.findall(r">>> (?:import (.*)|from (\w+))", source))
            imported = set(re.findall(r"(?:^|, )(\w+)", ", ".join(lists)))
            module = ".".join(path.relative_to(package).with_suffix("").parts)
            yield pytest.param(module, marks=pytest.mark.needs(*imported - {"numpy"}))


@pytest.mark.parametrize("module", list(modules_with_examples()))
def test_docstrings(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(importlib.import_module(f"interop.{module}"), extraglobs={"np": np})
    assert (failed, tried > 0) == (0, True)


def public(*modules):
    """The functions and classes of these modules. A constant is described on its page of the reference."""
    found = {
        f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__
    }
    return {name: value for name, value in found.items() if inspect.isroutine(value) or is_our_class(value)}


def is_our_class(value):
    return inspect.isclass(value) and value.__module__.partition(".")[0] == "interop"


def undocumented(name, value):
    """`name` if it has no docstring, and likewise its public methods, properties and inner classes."""
    docstring = value.__doc__ or ""
    if not docstring.strip() or re.fullmatch(r"\w+\(.*\)", docstring):  # a dataclass makes one up
        yield name
    for base in filter(is_our_class, value.__mro__) if inspect.isclass(value) else ():
        for member in vars(base):
            inner = inspect.getattr_static(value, member)
            is_hook = inspect.isroutine(inner) or isinstance(inner, property) or is_our_class(inner)
            if is_hook and not member.startswith("_"):
                yield from undocumented(f"{name}.{member}", getattr(value, member))


def test_every_public_name_and_hook_has_a_docstring():
    names = public(interop, interop.backend, interop.testing)
    assert [lacking for name, value in names.items() for lacking in undocumented(name, value)] == []


def test_every_public_function_has_an_example():
    functions = {
        name: value for name, value in public(interop, interop.testing).items() if inspect.isroutine(value)
    }
    assert [name for name, function in functions.items() if ">>>" not in (function.__doc__ or "")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_links(page):
    """Links have to work in the repository too. The site's build checks their anchors."""
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


if __name__ == "__main__":
    for framework in FRAMEWORKS:  # which may warn as they are imported
        importlib.import_module(framework)
    warnings.simplefilter("error")
    for path in sys.argv[1:]:
        run_page(Path(path).resolve())
    print(f"{len(sys.argv) - 1} pages ran.")
