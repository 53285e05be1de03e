"""`interop check`: the conformance suite."""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from interop._base.errors import missing_package
from interop._cli.table import pair_table

_SUITE = Path(__file__).parent.parent / "testing" / "suite"
_FAILED, _UNUSABLE = 1, 2


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="run the conformance suite",
        description="Runs the conformance suite. The exit status is 0 if all passed, 1 if a test failed or "
        "crashed, and 2 if a backend or device that was asked for is missing.",
    )
    several = {"action": "append", "default": [], "metavar": "NAME"}
    parser.add_argument(
        "--backend", **several, help="repeat or use commas; NumPy is added; default: all installed"
    )
    parser.add_argument("--device", **several, help="repeat or use commas; default: cpu")
    parser.add_argument("--json", metavar="FILE", type=Path, help="write the report to this file")
    parser.add_argument("-k", metavar="EXPRESSION", help="run only the tests that match, as in pytest")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    for package in ("pytest", "hypothesis"):
        if not find_spec(package):
            print(f"interop: {missing_package(package, 'interop check')}", file=sys.stderr)
            return _UNUSABLE
    backends = ["numpy", *arguments.backend] if arguments.backend else []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        # A process of its own, with none of the caller's pytest settings, so that a crash can be reported.
        status = subprocess.call(
            [
                *(sys.executable, "-P", "-m", "pytest", str(_SUITE), "-q", "--tb=short", "--noconftest"),
                *("-c", str(_SUITE / "check.ini"), "-p", "interop.testing.plugin", "-p", "no:cacheprovider"),
                *(f"--backend={name}" for name in backends),
                *(f"--device={name}" for name in arguments.device),
                *(["-k", arguments.k] if arguments.k else []),
                f"--report={path}",
            ]
        )
        if not path.exists():
            if status not in range(6):  # pytest's own statuses
                print(f"interop: the suite crashed with status {status}; see above.", file=sys.stderr)
            return _UNUSABLE if status == 4 else _FAILED
        text = path.read_text()
    print(f"\n{support_table(json.loads(text))}")
    if arguments.json:
        arguments.json.write_text(text)
    return _FAILED if status else 0


def support_table(report: dict[str, Any]) -> str:
    """For each pair, which common features passed, or how many failed."""

    def cell(source: str, target: str) -> str:
        results = [row for row in report["results"] if (row["source"], row["target"]) == (source, target)]
        if failed := sum(row["failed"] for row in results):
            return f"FAILED {failed}"
        # A pair is also tested on what one side lacks, for the refusal.
        topics = {row["topic"] for row in results} & set(report["backends"][target])
        kinds = [kind for kind in report["backends"][source] if kind in topics]
        return ", ".join(kinds) or ("passed" if results else "-")

    return pair_table(list(report["backends"]), cell)
