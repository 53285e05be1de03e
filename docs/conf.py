"""Builds the manual. The pages are plain Markdown, and the reference comes from the docstrings."""

import importlib
import inspect
import re
import textwrap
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

html_theme = "furo"
html_show_copyright = False
smartquotes_action = "D"  # dashes only, since a quoted word is usually a string to type

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # they name private types, and the docstrings say what each argument takes
napoleon_attr_annotations = False
napoleon_numpy_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"


def public_names(module: str) -> dict[str, Any]:
    imported = importlib.import_module(module)
    return {name: getattr(imported, name) for name in imported.__all__}


def hooks_in(cls: type) -> list[str]:
    """The public methods and properties that the class itself defines."""
    return [
        name
        for name, member in vars(cls).items()
        if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
    ]


def private_bases(cls: type) -> list[type]:
    """The private classes of ours that `cls` derives from, each after its own bases."""
    public = [value for module in PUBLIC_MODULES for value in public_names(module).values()]
    bases = [base for base in cls.__bases__ if base.__module__.startswith("interop.") and base not in public]
    return list(dict.fromkeys(each for base in bases for each in (*private_bases(base), base)))


def class_entry(name: str, cls: type) -> str:
    """The hooks of a private base are shown as the class's own, under a title such as "Sparse hooks"."""
    inherited = []
    for base in private_bases(cls):
        inherited.append(f".. rubric:: {' '.join(re.findall('[A-Z][a-z]+', base.__name__)).capitalize()}")
        for hook in hooks_in(base):
            kind = "property" if isinstance(vars(base)[hook], property) else "method"
            inherited.append(f".. auto{kind}:: {hook}")
    return f".. autoclass:: {name}\n   :members:\n\n" + textwrap.indent("\n\n".join(inherited), "   ")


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
                classes.append(class_entry(name, value))
        return self.parse_text_to_nodes("\n\n".join([f".. currentmodule:: {module}", *functions, *classes]))


def check_reference(app: Sphinx, env: BuildEnvironment) -> None:
    """Warns, and so fails a strict build, unless the reference has just the public names, and their hooks."""
    public = {f"{module}.{name}": v for module in PUBLIC_MODULES for name, v in public_names(module).items()}
    hooks = {
        f"{name}.{hook}"
        for name, cls in public.items()
        if inspect.isclass(cls)
        for base in (cls, *private_bases(cls))
        for hook in hooks_in(base)
    }
    shown = {name for name, entry in env.domains.python_domain.objects.items() if not entry.aliased}
    logger = logging.getLogger(__name__)
    for name in sorted({*public, *hooks} - shown):
        logger.warning("%s is missing from the reference. Does it have a docstring?", name)
    for name in sorted(shown - {*public, *PUBLIC_MODULES}):
        if name.rpartition(".")[0] in PUBLIC_MODULES:
            logger.warning("%s is in the reference, but is not public.", name)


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


def as_markup(text: str) -> str:
    """A docstring's plain text as reStructuredText."""

    def replacement(match: re.Match[str]) -> str:
        code, ending = match.groups()
        if not code:
            return "\\" + match[0]  # a star or a bar is only text
        return rf"``{code}``\ {ending}" if ending else f"``{code}``"  # as in `Spec`s

    return "\n\n".join(
        paragraph if ">>>" in paragraph else re.sub(r"`([^`]+)`([\w(\[]?)|[|*]", replacement, paragraph)
        for paragraph in text.split("\n\n")
    )


def read_docstring(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    # An empty type, or napoleon would take whatever comes before the first colon for one.
    lines[:] = re.sub(r"(?m)^((?:Returns|Yields):\n +)", r"\1: ", as_markup("\n".join(lines))).split("\n")


def is_tuple_field(app: Sphinx, what: str, name: str, value: Any, skip: bool, options: Any) -> bool:
    """A named tuple makes up docstrings for its fields, which its own docstring describes."""
    return skip or str(value.__doc__).startswith("Alias for field number")


def setup(app: Sphinx) -> None:
    app.add_directive("public-names", PublicNames)
    # Every page is read each time, or a second build would pass with the faults of the first.
    app.connect("env-get-outdated", lambda app, env, *changes: env.found_docs)
    app.connect("source-read", read_page)
    app.connect("autodoc-process-docstring", read_docstring, priority=400)  # before napoleon
    app.connect("autodoc-skip-member", is_tuple_field)
    app.connect("env-check-consistency", check_reference)
