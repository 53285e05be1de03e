"""Our archives in C++ libtorch: pytest tests/storage/lane_libtorch_cpp.py

Needs torch, ml_dtypes and a C++20 compiler.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from storage_cases import assert_same_tree

import interop
from interop.testing.kits import kit_for
from interop.testing.samples import DTYPES, random_bits


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Built against the libtorch in the torch wheel."""
    root, binary = Path(torch.__file__).parent, tmp_path_factory.mktemp("cpp") / "read_archives"
    includes = [f"-I{root}/include", f"-I{root}/include/torch/csrc/api/include"]
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"
    libraries = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-ltorch", "-ltorch_cpu", "-lc10"]
    source = Path(__file__).with_name("read_archives.cpp")
    command = [os.environ.get("CXX", "c++"), "-std=c++20", abi, *includes, source, "-o", binary, *libraries]
    subprocess.run(command, check=True, timeout=550)
    return lambda mode, folder: subprocess.run([binary, mode, folder], check=True, timeout=120)


def test_training_resumes_from_a_module_and_optimiser_that_we_rewrote(program, tmp_path):
    program("start", tmp_path)
    before = interop.load(tmp_path / "net.pt", to="numpy")
    for name in ("net.pt", "adam.pt"):
        interop.save(tmp_path / name, interop.load(tmp_path / name, to="numpy"), format="libtorch")
    program("resume", tmp_path)
    unbroken, resumed = (interop.load(tmp_path / name, to="numpy") for name in ("start.pt", "resume.pt"))
    assert_same_tree(resumed, unbroken)
    assert not np.array_equal(resumed["fc"]["weight"], before["fc"]["weight"])


def test_tensors_values_and_ot_files_pass_through(program, tmp_path):
    values = {name: random_bits(name, (2, 3)) for name in DTYPES if kit_for("torch").holds(name)}
    values |= {"epoch": 7, "note": "é", "betas": (0.5, 0.75), "steps": [1, 2], "sub": {"w": np.ones(2)}}
    interop.save(tmp_path / "values.pt", {**values, "sparse": torch.eye(2).to_sparse()}, format="libtorch")
    interop.save(tmp_path / "single.pt", np.arange(3.0), format="libtorch")
    interop.save(tmp_path / "several.pt", [np.arange(2), np.arange(3)], format="libtorch")
    interop.save(tmp_path / "weights.ot", {"layer.0.weight": np.eye(2)}, format="ot")
    program("copy", tmp_path)
    copied = interop.load(tmp_path / "copy.pt")
    assert copied.pop("sparse").to_dense().tolist() == [[1, 0], [0, 1]]
    expected = {"single": np.arange(1.0, 4), "several": np.array([0, 1, 0, 1, 2])}
    assert_same_tree(interop.to(copied, "numpy"), expected | values | {"layer|0|weight": np.eye(2)})
