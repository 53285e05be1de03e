"""Paths, file objects, atomic replacement, streaming and mapping."""

import contextlib
import errno
import gc
import gzip
import io
import mmap
import os
import signal
import stat
import sys
import tempfile
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from fuzz_storage import seed_files
from storage_cases import assert_same_tree, entry, is_mapped, needs_posix, safetensors_bytes, sees_mappings

import interop
from interop._cli import main
from interop._storage.io import destinations
from interop.testing.samples import assert_same, counting, random_bits
from interop.testing.suite.isolation import run_isolated

TREE = {"w": np.arange(1000.0), "step": 3}
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_paths_of_every_kind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in ("bare", b"bytes", tmp_path / "naïve 模型.ckpt", "n" * 255):
        interop.save(path, TREE)
        assert_same_tree(interop.load(path), TREE)
    assert len(os.listdir()) == 4


@pytest.mark.parametrize("format", [None, "libtorch"])
@pytest.mark.parametrize("opener", [io.BytesIO, tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile])
def test_file_objects_are_used_from_their_position_and_left_open(opener, format):
    with opener() as file:
        file.write(b"prefix")
        interop.save(file, TREE, format=format)
        file.seek(6)
        assert_same_tree(interop.load(file, to="numpy"), TREE)
        assert file.read() == b""


def test_a_wrapper_is_read_through_itself_and_not_its_descriptor(tmp_path):
    with gzip.open(tmp_path / "x.gz", "wb") as file:
        interop.save(file, TREE)
    with gzip.open(tmp_path / "x.gz") as file:
        assert_same_tree(interop.load(file), TREE)


@pytest.fixture
def calls(monkeypatch):
    """The real calls in order, each with the inode that it concerns, and a file's size at the time."""
    made = []

    def record(name, status_of):
        real = getattr(os, name)

        def call(first, *rest):
            status = status_of(first)
            made.append((name, status.st_ino, None if stat.S_ISDIR(status.st_mode) else status.st_size))
            return real(first, *rest)

        monkeypatch.setattr(os, name, call)

    record("fsync", os.fstat)
    record("replace", os.stat)
    return made


def refuse(*args, **options):
    raise OSError(errno.EIO, "Input/output error")


@needs_posix
@pytest.mark.parametrize("route", ["nameless", "named", "copied", "libtorch", "convert"])
def test_the_file_is_synced_before_the_rename_and_its_folder_after(route, calls, tmp_path, monkeypatch):
    (tmp_path / "in").write_bytes(interop.dumps(TREE))
    path = tmp_path / "out"
    if route == "named":
        monkeypatch.setattr(destinations, "_open_nameless", lambda folder: None)
    if route == "copied":
        monkeypatch.setattr(os, "link", refuse)
    if route == "convert":
        assert main(["convert", str(tmp_path / "in"), str(path)]) == 0
    else:
        interop.save(path, TREE, format="libtorch" if route == "libtorch" else None)
    whole = path.stat().st_ino, path.stat().st_size
    assert calls[-3:] == [("fsync", *whole), ("replace", *whole), ("fsync", tmp_path.stat().st_ino, None)]


@needs_posix
def test_an_open_file_is_synced(calls, tmp_path):
    with open(tmp_path / "x", "wb") as file:
        interop.save(file, 1)
        assert calls == [("fsync", os.fstat(file.fileno()).st_ino, len(interop.dumps(1)))]


def test_a_sync_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    interop.save(tmp_path / "x", "old")
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(interop.InteropError, match="Input/output error"):
        interop.save(tmp_path / "x", "new")
    assert (interop.load(tmp_path / "x"), os.listdir(tmp_path)) == ("old", ["x"])


class Trickle(io.RawIOBase):
    """Moves a few bytes at a time and cannot seek, as a socket does."""

    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data[:100]
        return min(len(data), 100)

    def read(self, count):
        chunk, self.data = bytes(self.data[:100]), self.data[100:]
        return chunk


@pytest.mark.parametrize("format", [None, "libtorch"])
def test_short_reads_and_writes(format):
    stream = Trickle()
    interop.save(stream, TREE, format=format)
    assert_same_tree(interop.load(stream, to="numpy"), TREE)


@needs_posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=interop.save, args=(tmp_path / "pipe", TREE), daemon=True)
    writer.start()
    assert_same_tree(interop.load(tmp_path / "pipe"), TREE)
    writer.join()
    assert (tmp_path / "pipe").is_fifo()


def test_system_errors_keep_their_built_in_types(tmp_path):
    for call, kind, message in [
        (lambda: interop.load(tmp_path / "absent"), FileNotFoundError, "absent"),
        (lambda: interop.load(tmp_path), IsADirectoryError, "index.json"),
        (lambda: interop.save(tmp_path / "absent" / "x", 1), FileNotFoundError, "Create it first"),
        (lambda: interop.save(tmp_path, 1), IsADirectoryError, "Cannot save"),
        (lambda: interop.save(f"{tmp_path}/new/", 1), IsADirectoryError, "no file name"),
        (lambda: interop.save(io.StringIO(), 1), TypeError, "text mode"),
        (lambda: interop.load(io.BytesIO(interop.dumps(1)), mmap=True), ValueError, "regular file"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            call()
        assert isinstance(caught.value, interop.InteropError)
    assert not os.listdir(tmp_path)


def test_a_file_objects_own_failure_is_the_cause():
    class Broken:
        def write(self, data):
            raise OSError("the link is down")

    with pytest.raises(OSError, match=r"^Cannot save the file object: .*the link is down") as caught:
        interop.save(Broken(), TREE)
    assert str(caught.value.__cause__) == "the link is down"


@pytest.fixture(params=["nameless", "named", "unlinkable"])
def temporary_files(request, monkeypatch):
    """Each way that a system can offer a temporary file."""

    def refuse(*arguments, **options):
        raise PermissionError

    if request.param == "named":
        monkeypatch.setattr(destinations, "_open_nameless", lambda folder: None)
    if request.param == "unlinkable":
        monkeypatch.setattr(os, "link", refuse)


@needs_posix
def test_replacing_keeps_the_mode_and_follows_links(tmp_path, temporary_files):
    (tmp_path / "plain").touch()
    interop.save(tmp_path / "real", 1)
    assert (tmp_path / "real").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    interop.save(tmp_path / "link", TREE)
    assert (tmp_path / "link").is_symlink()
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600
    assert_same_tree(interop.load(tmp_path / "real"), TREE)
    assert sorted(os.listdir(tmp_path)) == ["link", "plain", "real"]


def test_an_interruption_leaves_the_old_file_and_no_other(tmp_path, temporary_files):
    def interrupted():
        with destinations.open_destination(tmp_path / "x") as write:
            write(bytes(100_000))
            raise KeyboardInterrupt

    interop.save(tmp_path / "x", TREE)
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert_same_tree(interop.load(tmp_path / "x"), TREE)
    assert os.listdir(tmp_path) == ["x"]


def test_a_sudden_exit_midway_leaves_the_old_file(tmp_path):
    interop.save(tmp_path / "x", TREE)
    code = """
        import os, sys
        from interop._storage.io.destinations import open_destination
        with open_destination(sys.argv[1]) as write:
            write(bytes(1 << 20))
            os._exit(0)
    """
    run_isolated(code, str(tmp_path / "x"))
    assert_same_tree(interop.load(tmp_path / "x"), TREE)


@needs_posix
@pytest.mark.parametrize("ending", ["error", "kill"])
def test_a_full_disk_or_a_kill_midway_leaves_the_old_file(tmp_path, ending):
    interop.save(tmp_path / "x", TREE)
    code = """
        import os, resource, signal, sys
        import numpy as np
        import interop
        save = interop.save
        if sys.argv[2] == "kill":
            signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        save(sys.argv[1], np.ones(1 << 20))
    """
    expected = f"exit status -{signal.SIGKILL:d}" if ending == "kill" else "InteropOSError.*too large"
    with pytest.raises(AssertionError, match=expected):
        run_isolated(code, str(tmp_path / "x"), ending)
    assert_same_tree(interop.load(tmp_path / "x"), TREE)


@contextlib.contextmanager
def allocating_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", [None, "libtorch"])
def test_saving_copies_no_more_than_a_chunk(tmp_path, format):
    tree = {"transposed": random_bits("int32", (3000, 4000)).T}
    with allocating_under(tree["transposed"].nbytes / 2):
        interop.save(tmp_path / "x", tree, format=format)
    assert_same_tree(interop.load(tmp_path / "x", to="numpy"), tree)


@sees_mappings
@pytest.mark.among(
    lambda kit: kit.capabilities.dense and kit.name != "mlx"
)  # MLX copies whatever it is given
@pytest.mark.parametrize("format", [None, "libtorch"])
def test_mapped_tensors_share_the_files_pages_and_never_write_to_it(kit, tmp_path, format):
    tree = {
        "byte": np.ones(1, np.uint8),
        "odd": counting("float32", (33,)),
        "w": counting("float32", (32, 32)),
    }
    path = tmp_path / "x"
    interop.save(path, tree, format=format)
    path.chmod(0o444)
    before, loaded = path.read_bytes(), interop.load(path, to=kit.name, mmap=True)
    for name in ("odd", "w"):
        assert is_mapped(kit.address(loaded[name]), path)
        assert_same(kit.operate(loaded[name]), tree[name])
    assert kit.overwrite(loaded["w"]) == (kit.capabilities.memory != "immutable")
    assert path.read_bytes() == before
    assert not is_mapped(kit.address(interop.load(path, to=kit.name)["w"]), path)


@needs_proc
def test_a_mapping_outlives_its_file_and_ends_with_its_tensors(tmp_path):
    path = tmp_path / "x"
    interop.save(path, TREE)
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    loaded = interop.load(path, mmap=True)
    interop.save(path, {"w": loaded["w"][::-1]})
    assert_same(interop.load(path)["w"], TREE["w"][::-1])
    path.unlink()
    assert_same_tree(loaded, TREE)
    del loaded
    assert len(os.listdir("/proc/self/fd")) == descriptors


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks a mapped file")
def test_windows_refuses_to_replace_a_mapped_file_until_it_is_dropped(tmp_path):
    path = tmp_path / "x"
    interop.save(path, TREE)
    loaded = interop.load(path, mmap=True)
    with pytest.raises(PermissionError, match="mmap=True"):
        interop.save(path, 1)
    assert_same_tree(interop.load(path), TREE)
    assert os.listdir(tmp_path) == ["x"]
    del loaded
    interop.save(path, 1)
    assert interop.load(path) == 1


@pytest.mark.needs("scipy", "ml_dtypes", "zstandard", "google")
@pytest.mark.filterwarnings("ignore::interop.UnconvertedWarning")
def test_a_mapping_ends_with_no_garbage_collection(tmp_path, monkeypatch):
    mappings, make = [], mmap.mmap

    class Noted(make):
        def __init__(self, *arguments, **options):
            mappings.append(weakref.ref(self))

    monkeypatch.setattr(mmap, "mmap", Noted)
    gc.disable()
    try:
        for name, data in seed_files().items():
            (tmp_path / "x").write_bytes(data)
            interop.load(tmp_path / "x", to="numpy", mmap=True)
            assert mappings.pop()() is None, name
    finally:
        gc.enable()


@needs_proc
def test_a_file_larger_than_memory_maps_and_is_otherwise_refused(tmp_path):
    size = 1 << 40
    with open(tmp_path / "x", "wb") as file:
        file.truncate(file.write(safetensors_bytes({"w": entry("U8", [size], 0, size)})) + size)
    with allocating_under(1 << 20):
        assert interop.load(tmp_path / "x", mmap=True)["w"][-1] == 0
    with pytest.raises(MemoryError, match="mmap=True"):
        interop.load(tmp_path / "x")
    (tmp_path / "x").unlink()


def test_saving_and_loading_work_while_the_interpreter_exits(tmp_path):
    code = """
        import atexit, sys
        import numpy as np
        import interop

        @atexit.register
        def checkpoint():
            interop.save(sys.argv[1], np.ones(1 << 22))
            print(interop.load(sys.argv[1]).sum())
    """
    assert run_isolated(code, str(tmp_path / "x")) == f"{float(1 << 22)}\n"


def test_device_is_checked_before_the_file_is_read(tmp_path):
    interop.save(tmp_path / "x", TREE)
    assert_same_tree(interop.load(tmp_path / "x", device="cpu"), TREE)
    with pytest.raises(interop.InteropError, match="numpy has no device"):
        interop.load(tmp_path / "absent", to="numpy", device="cuda")


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_tensors_are_saved_from_and_loaded_onto_a_device(kit, device, tmp_path):
    values = counting("float32", (4, 5))
    interop.save(tmp_path / "x", kit.make(values, device))
    loaded = interop.load(tmp_path / "x", device=device)
    assert kit.device(loaded) == device
    assert_same(kit.read(loaded), values)
