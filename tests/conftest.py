import os
import shutil
from pathlib import Path

import pytest

from interop.testing.kits import kit_for

ROOT = Path(__file__).parent.parent


@pytest.fixture
def torch_shares():
    """For a test of what is shared by default."""
    if not kit_for("torch").can_be_kept(__import__("torch").ones(1)):
        pytest.skip("this torch cannot keep a tensor's memory alive, so it is copied by default")


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """Installs entry points, with the example plug-in's module, for child processes. Returns their folder."""

    def install(**entry_points):
        info = tmp_path / "test_plugins-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: test-plugins\nVersion: 1.0\n")
        lines = (f"{name} = {value}\n" for name, value in entry_points.items())
        (info / "entry_points.txt").write_text("[interop.backends]\n" + "".join(lines))
        shutil.copy(ROOT / "examples/plugin/grid.py", tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        return tmp_path

    return install
