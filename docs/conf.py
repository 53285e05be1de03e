"""Builds the manual. The pages are plain Markdown, and the reference comes from the docstrings."""

import importlib
import inspect
import re
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

import interop

ROOT = Path(__file__).parent.parent
PUBLIC_MODULES = ("interop", "interop.backend", "interop.testing")
ROOT_PAGES = {"index": "README.md", "changelog": "CHANGELOG.md"}

project = "interop"
release = interop.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
source_suffix = {".md": "markdown"}
myst_heading_anchors = 3  # with the same names as on GitHub
nitpick_ignore_regex = [("py:class", r"collections\.abc\.\w+")]  # linking to Python's docs needs the network

html_theme = "furo"
html_show_copyright = False
smartquotes_action = "D"  # dashes only, since a quoted word is usually a string to type

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # they name private types, and the docstrings say what each argument takes
napoleon_numpy_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"


def public_names(module: str) -> dict[str, Any]:
    imported = importlib.import_module(module)
    return {name: getattr(imported, name) for name in imported.__all__}


class PublicNames(SphinxDirective):
    """Documents a module's public functions, and then its classes. Its page describes any other name."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        module = self.arguments[0]
        functions, classes = [], []
        for name, value in public_names(module).items():
            if inspect.isroutine(value):
                functions.append(f".. autofunction:: {name}")
            elif inspect.isclass(value) and value is not Any:
                classes.append(f".. autoclass:: {name}\n   :members:")
        return self.parse_text_to_nodes("\n\n".join([f".. currentmodule:: {module}", *functions, *classes]))


def check_reference(app: Sphinx, env: BuildEnvironment) -> None:
    """Warns, and so fails a strict build, unless the reference has exactly the public names."""
    entries = {name for name, entry in env.domains.python_domain.objects.items() if not entry.aliased}
    shown = {name for name in entries - set(PUBLIC_MODULES) if name.rpartition(".")[0] in PUBLIC_MODULES}
    public = {f"{module}.{name}" for module in PUBLIC_MODULES for name in public_names(module)}
    for name in sorted(public ^ shown):
        problem = "is missing from the reference" if name in public else "is in the reference, but not public"
        logging.getLogger(__name__).warning("%s %s", name, problem)


def read_page(app: Sphinx, page: str, source: list[str]) -> None:
    """Brings the README and the changelog into the site. Links are written to work in the repository."""
    if page in ROOT_PAGES:
        text = (ROOT / ROOT_PAGES[page]).read_text("utf-8")
        source[0] = text.replace("](docs/", "](") + "\n" + source[0]
    for name, file in ROOT_PAGES.items():
        source[0] = re.sub(rf"\]\((\.\./)*{re.escape(file)}", f"](/{name}.md", source[0])

    def unlink_folder(link: re.Match[str]) -> str:
        """The site can offer a file of the repository for download, but not a folder."""
        return link[1] if (app.srcdir / page).parent.joinpath(link[2]).is_dir() else link[0]

    source[0] = re.sub(r"\[([^\[\]]+)\]\((\.\./[^)]+)\)", unlink_folder, source[0])


def read_docstring(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Turns a docstring's plain text into reStructuredText."""

    def as_markup(match: re.Match[str]) -> str:
        code, ending = match.groups()
        if not code:
            return "\\" + match[0]  # a star or a bar is only text
        return rf"``{code}``\ {ending}" if ending else f"``{code}``"  # as in `Spec`s

    text = "\n\n".join(
        paragraph if ">>>" in paragraph else re.sub(r"`([^`]+)`([\w(\[]?)|[|*]", as_markup, paragraph)
        for paragraph in "\n".join(lines).split("\n\n")
    )
    # An empty type, or napoleon would take whatever comes before the first colon for one.
    lines[:] = re.sub(r"(?m)^((?:Returns|Yields):\n +)", r"\1: ", text).split("\n")


def setup(app: Sphinx) -> None:
    app.add_directive("public-names", PublicNames)
    # Every page is read each time, or a second build would pass with the faults of the first.
    app.connect("env-get-outdated", lambda app, env, *changes: env.found_docs)
    app.connect("source-read", read_page)
    app.connect("autodoc-process-docstring", read_docstring, priority=400)  # before napoleon
    app.connect("env-check-consistency", check_reference)
