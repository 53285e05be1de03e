"""URLs on fsspec's memory file system. lane_s3.py has a real store's protocol."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_same_tree

import interop
from interop._cli import main

pytestmark = pytest.mark.needs("fsspec")
TREE = {"small": np.arange(3.0), **{f"w{i}": np.full(1 << 17, i, np.float32) for i in range(20)}}


@pytest.fixture
def memory():
    import fsspec

    folder = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").makedirs(folder)
    yield folder
    fsspec.filesystem("memory").rm(folder, recursive=True)


def test_a_round_trip_and_the_commands(memory, capsys):
    interop.save(f"{memory}/x", TREE)
    assert_same_tree(interop.load(f"{memory}/x"), TREE)
    assert main(["convert", f"{memory}/x", f"{memory}/y.ot"]) == main(["inspect", f"{memory}/y.ot"]) == 0
    assert "21 tensors" in capsys.readouterr().out


def test_a_failed_save_leaves_the_old_file(memory):
    interop.save(f"{memory}/x", TREE)
    with pytest.raises(interop.InteropError, match="only dense tensors"):
        interop.save(f"{memory}/x", {"a": "text"}, format="ot")
    assert_same_tree(interop.load(f"{memory}/x"), TREE)


def test_a_file_url_is_a_path(tmp_path):
    interop.save((tmp_path / "x").as_uri(), TREE)
    assert_same_tree(interop.load((tmp_path / "x").as_uri(), mmap=True), TREE)


def test_errors(memory):
    interop.save(f"{memory}/x", 1)
    for call, kind, message in [
        (lambda: interop.load(f"{memory}/absent"), FileNotFoundError, "absent"),
        (lambda: interop.load(f"{memory}/x", mmap=True), ValueError, "file on disk"),
        (lambda: interop.save(memory, 1), IsADirectoryError, "file name"),
        (lambda: interop.load("nonesuch://x"), ValueError, "nonesuch"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            call()
        assert isinstance(caught.value, interop.InteropError)


@pytest.mark.needs("tensorstore")
def test_a_folder_that_its_library_must_open_is_downloaded(memory):
    import fsspec

    fsspec.filesystem("memory").put(str(SAMPLES / "orbax"), f"{memory}/run", recursive=True)
    assert_same_tree(interop.load(f"{memory}/run", to="numpy"), interop.load(SAMPLES / "orbax", to="numpy"))


@pytest.mark.parametrize("cache", ["filecache", "simplecache"])
def test_a_cache_reads_and_does_not_outlive_a_save(memory, cache):
    for value in (1, 2):
        interop.save(f"{cache}::{memory}/model.safetensors", {"w": np.full(2, value)})
        for path in ("/model.safetensors", "/"):
            assert_same_tree(interop.load(f"{cache}::{memory}{path}"), {"w": np.full(2, value)})


def test_a_save_reaches_the_cache_of_another_thread(memory):
    url = f"simplecache::{memory}/x"
    with ThreadPoolExecutor(1) as other:
        for value in (1, 2):
            interop.save(url, {"w": np.full(2, value)})
            assert_same_tree(other.submit(interop.load, url).result(), {"w": np.full(2, value)})


def test_the_suffix_of_a_url_chooses_the_format(memory):
    import fsspec

    interop.save(f"{memory}/w.npz", TREE)
    with fsspec.open(f"{memory}/w.npz") as file:
        assert_same_tree(dict(np.load(file)), TREE)


def test_a_store_that_cannot_tell_versions_apart_is_read_in_one_go(memory, monkeypatch):
    import fsspec

    system = fsspec.filesystem("memory")
    interop.save(f"{memory}/x", TREE)
    info = system.info
    monkeypatch.setattr(system, "info", lambda path: info(path) | {"created": None})
    monkeypatch.setattr(system, "cat_file", None)
    assert_same_tree(interop.load(f"{memory}/x"), TREE)


def test_a_stores_failure_is_not_taken_for_an_absent_file(memory, monkeypatch):
    import fsspec

    def fail(path, **options):
        raise ConnectionResetError

    interop.save(f"{memory}/adapter_model.safetensors", TREE)
    monkeypatch.setattr(fsspec.filesystem("memory"), "ls", fail)
    with pytest.raises(OSError, match="transfer failed"):
        interop.load(memory)
