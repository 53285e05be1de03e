"""Runs the cases that need JAX to start with several devices."""

from pathlib import Path

import pytest

from interop.testing.suite.isolation import run_isolated


@pytest.mark.needs("jax")
def test_on_virtual_devices(kits):
    backends = ",".join(kit.name for kit in kits if kit.name in ("numpy", "jax", "torch"))
    arguments = (
        "-q",
        "-p",
        "no:cacheprovider",
        f"--backend={backends}",
        str(Path(__file__).with_name("on_virtual_devices.py")),
    )
    env = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    assert " passed" in run_isolated(
        "import pytest, sys; sys.exit(pytest.main(sys.argv[1:]))", *arguments, env=env
    )
