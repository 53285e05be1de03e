"""`interop doctor`: what is installed, and what works."""

import argparse
import json
import platform
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from interop import __version__, available
from interop._cli.table import markdown, pair_table
from interop._protocol.registry import known

_TIME_LIMIT = 300


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="show the installed frameworks and try every conversion")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.set_defaults(run=run)


def _probe(names: list[str]) -> tuple[dict[str, Any], str]:
    """What a child process found, and how it ended. A broken framework can abort as it is imported."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "findings.json")
        command = [sys.executable, "-P", "-m", "interop._cli.probe", str(path), *names]
        try:
            ending = (
                f"exit status {subprocess.run(command, capture_output=True, timeout=_TIME_LIMIT).returncode}"
            )
        except subprocess.TimeoutExpired:
            ending = f"no answer in {_TIME_LIMIT} s"
        return json.loads(path.read_text()) if path.exists() else {"busy": names[0]}, ending


def examine() -> dict[str, Any]:
    installed = available()
    backends: dict[str, Any] = {name: {"status": "not installed"} for name in known()}
    findings: dict[str, Any] = {}
    while installed:
        findings, ending = _probe(installed)
        if not findings["busy"]:
            break
        backends[findings["busy"]] = {"status": "failed", "error": f"It stopped the process ({ending})."}
        installed.remove(findings["busy"])
    return {
        "interop": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "backends": backends | findings.get("backends", {}),
        "conversions": findings.get("conversions", {}),
        "reasons": findings.get("reasons", {}),
    }


def _print_reasons(reasons: dict[str, dict[str, str]]) -> None:
    sources = defaultdict(list)
    for source, row in reasons.items():
        for target, reason in row.items():
            sources[target, reason].append(source)
    if sources:
        print()
    for (target, reason), names in sorted(sources.items()):
        print(f"- From {', '.join(names)} to {target}, it copies, as {reason}.")


def run(arguments: argparse.Namespace) -> int:
    report = examine()
    if arguments.json:
        print(json.dumps(report, indent=1))
        return 0
    print(f"interop {report['interop']}, Python {report['python']}, {report['platform']}\n")
    rows = [["backend", "version", "devices", "fast paths"]]
    for name, found in report["backends"].items():
        paths = (
            f"{path} ({'on' if active else 'off'})" for path, active in found.get("fast_paths", {}).items()
        )
        rows.append(
            [
                name,
                found.get("version", found["status"]),
                ", ".join(found.get("devices", ())),
                ", ".join(paths),
            ]
        )
    print(markdown(rows))
    for name, found in report["backends"].items():
        if "error" in found:
            print(f"\n{name} failed: {found['error']}")
    for layout, table in report["conversions"].items():
        if table:
            print(f"\nThe values of a {layout} float32 matrix, with copy=None:\n")
            print(pair_table(list(table), lambda source, target, table=table: table[source][target]))  # type: ignore[misc]
            _print_reasons(report["reasons"][layout])
    return 0
