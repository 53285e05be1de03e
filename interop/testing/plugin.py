"""The pytest plug-in: chooses backends and devices, and multiplies the tests by them.

A test asks for `kit` (each backend) or `source` and `target` (each pair), and optionally `device`. The mark
`among(predicate)` keeps the combinations for which the predicate, given those Kits, holds. On a test that
asks for none of them, it has to hold for some selected Kit. A test that applies only with certain backends or
modules carries `needs(...)`, and is deselected without them. The mark `on_gpu` keeps only the devices of
CUDA, and needs every backend in the case to have them.
"""

import gc
import importlib.util
import itertools
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pytest

import interop
from interop._protocol.registry import known
from interop.testing.kit import Kit
from interop.testing.selection import devices_named, kits_named, listed

_KITS = pytest.StashKey[list[Kit]]()
_DEVICES = pytest.StashKey[list[str]]()
_ROLES = ("source", "target", "kit")
_MARKS = (
    "among(predicate): run for the Kits that the predicate accepts",
    "needs(*names): run only with these backends selected or modules installed",
    "on_gpu: run only on a CUDA device that all of the case's backends have",
)
_NO_CASE = object()  # stands in when no combination applies, or pytest would report a skip


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("interop")
    group.addoption(
        "--backend", action="append", help="backends to test, comma-separated; default: all installed"
    )
    group.addoption("--device", action="append", help="devices to test, comma-separated; default: cpu")
    group.addoption("--report", help="write the results for each pair of backends to this JSON file")


def pytest_configure(config: pytest.Config) -> None:
    # An older Hypothesis looks for what refers to its generator, and cannot see the objects that we freeze.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random` was passed")
    for mark in _MARKS:
        config.addinivalue_line("markers", mark)
    has_options = any(map(config.getoption, ("--backend", "--device", "--report")))
    if config.getoption("numprocesses", None) and not (has_options or config.getoption("collectonly")):
        return  # xdist's workers would have to wait while this process imported the frameworks for nothing
    gc.disable()  # until the tests are collected, since imports make much and free little
    asked = listed(config, "--backend")
    kits = kits_named(asked)
    devices = devices_named(listed(config, "--device") or ["cpu"], kits)
    usable = [kit for kit in kits if any(map(kit.has_device, [*devices, "cpu"]))]
    if asked and usable != kits:
        raise pytest.UsageError(f"{[kit for kit in kits if kit not in usable]} cannot use any of {devices}.")
    config.stash[_KITS], config.stash[_DEVICES] = usable, devices
    if config.getoption("--report") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Report(Path(config.getoption("--report")), usable, devices))


def pytest_report_header(config: pytest.Config) -> str:
    kits, devices = config.stash.get(_KITS, "all"), config.stash.get(_DEVICES, ["cpu"])
    return f"interop: backends {kits}, devices {devices}"


def _unfilled(metafunc: pytest.Metafunc) -> set[str]:
    """The test's arguments that neither a fixture nor a parametrize mark supplies."""
    filled = {name for name, fixtures in metafunc._arg2fixturedefs.items() if fixtures}
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        filled.update(names.replace(",", " ").split() if isinstance(names, str) else names)
    return set(metafunc.fixturenames) - filled


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    unfilled = _unfilled(metafunc)
    roles = [role for role in _ROLES if role in unfilled]
    if not roles:
        return
    stash, with_device = metafunc.config.stash, "device" in unfilled
    predicates = [mark.args[0] for mark in metafunc.definition.iter_markers("among")]
    on_gpu = metafunc.definition.get_closest_marker("on_gpu")
    cases = [
        (*kits, device)[: len(roles) + with_device]
        for device in (stash[_DEVICES] if with_device else ["cpu"])
        for kits in itertools.product(stash[_KITS], repeat=len(roles))
        # The first holds the data on the device. A target may live elsewhere, where the test has a device.
        if all(kit.has_device(device) for kit in kits[: 1 if with_device else None])
        and (not on_gpu or (device.startswith("cuda") and all(kit.has_device(device) for kit in kits)))
        and all(predicate(*kits) for predicate in predicates)
    ] or [(_NO_CASE,) * (len(roles) + with_device)]
    metafunc.parametrize(
        roles + ["device"] * with_device, cases, ids=["-".join(map(str, case)) for case in cases]
    )


def _applies(item: pytest.Item, kits: list[Kit]) -> bool:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if any(value is _NO_CASE for value in parameters.values()):
        return False
    predicates = [] if parameters.keys() & _ROLES else [mark.args[0] for mark in item.iter_markers("among")]
    if not all(any(map(predicate, kits)) for predicate in predicates):
        return False
    item.user_properties += [(key, str(parameters[key])) for key in (*_ROLES, "device") if key in parameters]
    selected = {kit.name for kit in kits}
    needed = (name for mark in item.iter_markers("needs") for name in mark.args)
    return all(name in selected if name in known() else importlib.util.find_spec(name) for name in needed)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    verdicts = [_applies(item, config.stash[_KITS]) for item in items]
    config.hook.pytest_deselected(
        items=[item for item, kept in zip(items, verdicts, strict=True) if not kept]
    )
    items[:] = itertools.compress(items, verdicts)


def pytest_collection_finish() -> None:
    gc.freeze()  # or each full collection would walk the frameworks' millions of objects
    gc.enable()


@pytest.fixture
def kits(request: pytest.FixtureRequest) -> list[Kit]:
    """Every selected backend that has host tensors."""
    return [kit for kit in request.config.stash[_KITS] if kit.has_device("cpu")]


def _features(kit: Kit) -> list[str]:
    has = {"dense": kit.capabilities.dense, "sparse": kit.has_sparse, "gradients": kit.backend.gradients()}
    return [
        feature
        for feature, present in (has | {"ragged": has["dense"], "models": kit.has_layers}).items()
        if present
    ]


class _Report:
    """Counts the outcomes for each source, target, device and topic."""

    def __init__(self, path: Path, kits: list[Kit], devices: list[str]) -> None:
        self.path, self.kits, self.devices = path, kits, devices
        self.counts: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
        self.failures: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or report.failed:
            case = dict(report.user_properties)
            topic = Path(report.location[0]).stem.removeprefix("test_")
            pair = (case.get(role, case.get("kit")) for role in ("source", "target"))
            self.counts[*pair, case.get("device", "cpu"), topic][report.outcome] += 1
            self.failures += [report.nodeid] * report.failed

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        fields = ("source", "target", "device", "topic", "passed", "failed")
        rows = ((*key, counts["passed"], counts["failed"]) for key, counts in self.counts.items())
        report = {
            "interop": interop.__version__,
            "ok": exitstatus == 0,
            "backends": {kit.name: _features(kit) for kit in self.kits},
            "devices": self.devices,
            "results": [dict(zip(fields, row, strict=True)) for row in rows],
            "failures": self.failures,
        }
        self.path.write_text(json.dumps(report, indent=1) + "\n")
