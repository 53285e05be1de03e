"""A plug-in can do whatever a built-in adapter can."""

import importlib
import json
import subprocess
import sys

import numpy as np
import pytest

import interop
from interop._protocol.built_ins import BUILT_INS
from interop._protocol.registry import backend_named
from interop.backend import Backend, Capabilities, Shortcuts
from interop.testing.samples import aligned
from interop.testing.suite.isolation import run_isolated

X = aligned(np.ones(2, np.float32))


@pytest.mark.among(lambda kit: kit.name in BUILT_INS and kit.capabilities.dense)
def test_a_subclass_of_a_built_in_adapter_overrides_its_methods(kit):
    calls, native = [], kit.make(X)

    class Logging(importlib.import_module(f"interop.backends.{kit.name}").Adapter):
        name = f"logging-{kit.name}"

        def import_dense(self, buffer):
            calls.append("import")
            return super().import_dense(buffer)

        def export(self, x, streams):
            calls.append("export")
            return super().export(x, streams)

    interop.register(Logging)
    assert kit.read(interop.to(X, Logging.name)).tolist() == [1, 1]
    assert interop.backend_of(native) == kit.name  # the types and aliases that it inherits stay their owner's
    backend_named(Logging.name).export(native)
    assert calls == ["import", "export"]


def test_a_plug_in_declares_shortcuts_that_may_decline():
    class Quick(Backend):
        name, capabilities = "quick", Capabilities(strides="any")

        def shortcuts(self):
            return Shortcuts(import_dense=lambda buffer: "shortcut" if buffer.contiguous else None)

        def import_dense(self, buffer):
            return "method"

    interop.register(Quick)
    assert interop.to([X, np.eye(3)[:, 0]], "quick") == ["shortcut", "method"]


PLUGIN = """
from interop.backend import Backend, Gradients

SHIELDED = []


class Primitives(Gradients):
    compiler_module = "toy_compiler"
    vjp = custom_op = None

    @staticmethod
    def shield(function):
        return lambda *arguments: (SHIELDED.append(True), function(*arguments))[1]


class Outer:
    class Inner(Backend):
        name, aliases = "toy", ("plaything",)

        def import_dense(self, buffer):
            return buffer.to_numpy().tolist()

        def gradients(self):
            return Primitives()
"""


def test_a_nested_entry_point_is_found_by_its_alias_and_shields_calls(plugins):
    folder = plugins(toy="toy:Outer.Inner")
    (folder / "toy.py").write_text(PLUGIN)
    (folder / "toy_compiler.py").touch()
    run_isolated("""
        import numpy, interop

        assert interop.to([1], "plaything") == [1]
        import toy

        wrapped = interop.wrap(abs, "numpy")
        wrapped(numpy.ones(1))
        assert not toy.SHIELDED
        import toy_compiler

        wrapped(numpy.ones(1))
        assert toy.SHIELDED == [True]
    """)


@pytest.mark.needs("torch")
def test_doctor_lists_the_fast_paths_of_gradients(tmp_path):
    subprocess.run([sys.executable, "-P", "-m", "interop._cli.probe", tmp_path / "out", "torch"], check=True)
    found = json.loads((tmp_path / "out").read_text())["backends"]["torch"]["fast_paths"]
    assert {"C exchange API", "graph retention", "storage users"} <= found.keys()
