"""The doctor's child process. It notes which backend it is busy with, in case that one kills it."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import interop
from interop._base.aliases import Tensor
from interop._convert import host_array
from interop._core import Buffer, allocate
from interop._protocol.adapter import all_fast_paths
from interop._protocol.forms import Sparse
from interop._protocol.registry import backend_named, framework_version
from interop._protocol.topics.devices import all_devices

_VALUES = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def _details(name: str) -> dict[str, Any]:
    try:
        backend = backend_named(name).adapter
        devices, fast_paths = all_devices(backend), all_fast_paths(backend)
    except Exception as error:
        return {"status": "failed", "error": str(error)}
    return {"status": "ok", "version": framework_version(name), "devices": devices, "fast_paths": fast_paths}


def _sample(layout: str) -> Any:
    dense = allocate(_VALUES.shape, "float32").to_numpy()
    dense[...] = _VALUES
    return dense if layout == "dense" else Sparse(_VALUES.shape, dense.ravel(), tuple(np.nonzero(_VALUES)))


def _address(x: Tensor, name: str) -> int:
    exported = backend_named(name).export(x)
    if isinstance(exported, Sparse):
        exported = Buffer.from_numpy(host_array(exported.values))
    return exported.address if isinstance(exported, Buffer) else 0


def _outcome(x: Tensor, source: str, target: str, layout: str) -> str:
    try:
        result = interop.to(x, target, layout=layout)
        if not np.array_equal(interop.to(result, "numpy", layout="dense"), _VALUES):
            return "WRONG"
    except interop.InteropError:
        return "refused"
    return "shares" if _address(result, target) == _address(x, source) else "copies"


def _reason(x: Tensor, target: str, layout: str) -> str:
    return str(interop.explain(x, target, layout=layout).reason)


def main(path: Path, names: list[str]) -> None:
    findings: dict[str, Any] = {"backends": {}, "conversions": {"dense": {}, "sparse": {}}}
    reasons = findings["reasons"] = {"dense": {}, "sparse": {}}

    def note(busy: str | None) -> None:
        path.write_text(json.dumps({**findings, "busy": busy}))

    for name in names:
        note(name)
        findings["backends"][name] = _details(name)
    for kind, layout in (("dense", "dense"), ("sparse", "coo")):
        working = [name for name in names if findings["backends"][name]["status"] == "ok"]
        samples = {}
        for name in working:
            note(name)
            with suppress(interop.InteropError):
                samples[name] = interop.to(_sample(layout), name, layout=layout)
        for source in working:
            row = findings["conversions"][kind][source] = dict.fromkeys(working, "-")
            for target in working if source in samples else ():
                note(target)
                row[target] = _outcome(samples[source], source, target, layout)
                if row[target] == "copies":
                    reasons[kind].setdefault(source, {})[target] = _reason(samples[source], target, layout)
    note(None)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
