"""interop inspect and interop convert."""

import subprocess
import sys

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_same_tree, entry, header_of, safetensors_bytes

import interop
from interop._cli import main
from interop.testing.suite.isolation import run_isolated


def run(*arguments):
    return main(list(map(str, arguments)))


def test_inspect_lists_each_tensor(tmp_path, capsys):
    weight = np.zeros((32, 16), np.float32)
    interop.save(
        tmp_path / "x", {"model": {"in": weight, "out": weight}, "\x1b[2J": np.array(1, "i2"), "step": 3}
    )
    assert run("inspect", tmp_path / "x") == 0
    assert capsys.readouterr().out.splitlines() == [
        "name       shape     dtype    layout  framework  size",
        "model.in   [32, 16]  float32  dense   numpy      2.0 KiB",
        "model.out  [32, 16]  float32  dense   numpy      tied to model.in",
        r"'\x1b[2J'  []        int16    dense   numpy      2 bytes",
        "2 tensors, 2.0 KiB; 1 other value",
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows would write all of the sparse file")
def test_inspect_does_not_load_the_data(tmp_path, capsys):
    with open(tmp_path / "x", "wb") as file:
        file.truncate(file.write(safetensors_bytes({"w": entry("BF16", [2**39], 0, 2**40)})) + 2**40)
    assert run("inspect", tmp_path / "x") == 0
    (tmp_path / "x").unlink()
    assert "1 tensor, 1.0 TiB" in capsys.readouterr().out


def test_the_commands_import_no_framework(tmp_path):
    code = """
        import sys
        from interop._cli import main
        for path in sys.argv[2:]:
            assert main(["convert", path, sys.argv[1]]) == main(["inspect", sys.argv[1]]) == 0
        assert not {"torch", "paddle", "scipy", "ml_dtypes"} & set(sys.modules)
    """
    names = ["libtorch/dtypes.pt", "libtorch/sparse_coo.pt", "paddle.pdparams"]
    rows = run_isolated(code, str(tmp_path / "x"), *(str(SAMPLES / name) for name in names)).splitlines()
    cells = [" ".join(row.split()) for row in rows]
    assert "BFloat16 [4] bfloat16 dense torch 8 bytes" in cells
    assert "coo [2, 3] float32 coo torch 100 bytes" in cells
    assert "weight [2, 3] float32 dense paddle 24 bytes" in cells


def test_convert_chooses_the_format_by_option_or_suffix(tmp_path, capsys):
    tree = {"a.b": np.arange(3)}
    np.savez(tmp_path / "in.npz", **tree)
    for name, options, mark in [
        ("x.safetensors", [], b'"a.b":'),
        ("x.ot", [], b"a|b"),
        ("x.pt", ["--format", "libtorch"], b"__torch__"),
    ]:
        assert run("convert", tmp_path / "in.npz", tmp_path / name, *options) == 0
        assert mark in (tmp_path / name).read_bytes()
        assert_same_tree(interop.load(tmp_path / name, to="numpy"), tree)
    assert "%" not in capsys.readouterr().err
    assert run("convert", tmp_path / "in.npz", tmp_path / "out.npy") == 1
    assert "--format" in capsys.readouterr().err


def test_convert_shows_progress_and_works_in_place(tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.ones(5 << 20))
    path = (tmp_path / "x.npy").rename(tmp_path / "x")
    assert run("convert", path, path) == 0
    percents = [int(line.partition("%")[0]) for line in capsys.readouterr().err.splitlines() if "%" in line]
    assert percents == [0, 20, 40, 60, 80, 100]
    assert header_of(path.read_bytes())["tensor"]["shape"] == [5 << 20]
    assert interop.load(path).all()


@pytest.mark.parametrize("command", ["inspect", "convert"])
def test_a_bad_file_gives_one_line_and_writes_nothing(tmp_path, capsys, command):
    (tmp_path / "x").write_text("<html>Not found</html>")
    assert run(command, tmp_path / "x", *[tmp_path / "out"] * (command == "convert")) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "HTML" in line
    assert not (tmp_path / "out").exists()


def test_a_reader_that_stops_early_is_no_error(tmp_path):
    interop.save(tmp_path / "x", {f"模型{number}": np.ones(1) for number in range(5000)})
    command = [sys.executable, "-P", "-m", "interop", "inspect", tmp_path / "x"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"name")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
