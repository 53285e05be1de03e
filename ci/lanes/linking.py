"""Fills a lane's environment from the one that nox runs in, so that pip finds little left to unpack."""

import importlib.metadata
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import nox
from packaging.requirements import Requirement


def _with_dependencies(packages: tuple[str, ...]) -> Iterator[importlib.metadata.Distribution]:
    """Those that are installed here, and no others, so that the lane has only what it asked for."""
    queue, seen = list(map(Requirement, packages)), set()
    for wanted in queue:
        found = next(iter(importlib.metadata.distributions(name=wanted.name)), None)
        for extra in {"", *wanted.extras} if found else ():
            if (found.name, extra) not in seen:
                seen.add((found.name, extra))
                needed = map(Requirement, found.requires or ())
                queue += [one for one in needed if not one.marker or one.marker.evaluate({"extra": extra})]
                if not extra:
                    yield found


def link_installed(session: nox.Session, *packages: str) -> None:
    """By hard links, bytecode included. pip can replace those without harm to the originals."""
    target = Path(sysconfig.get_path("purelib", "venv", {"base": session.virtualenv.location}))
    present = {found.name for found in importlib.metadata.distributions(path=[str(target)])}
    for found in _with_dependencies(packages):
        site = Path(found.locate_file(""))
        if found.name in present or not target.is_dir() or target.stat().st_dev != site.stat().st_dev:
            continue
        for file in found.files or ():
            bytecode = file.parent / "__pycache__" / f"{file.stem}.{sys.implementation.cache_tag}.pyc"
            for name in (file, bytecode) if file.suffix == ".py" else (file,):
                # A script, which lies outside, would start the other environment's Python.
                if name.parts[0] != ".." and (site / name).exists() and not (target / name).exists():
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(site / name, target / name)
