"""Feeds damaged files to every reader: python tests/storage/fuzz_storage.py --cases 1000000 --seed 1

A case fails if it raises or warns of anything but interop's own, exhausts a capped address space, crashes,
hangs, or loads a tree that changes when it is stored again.
"""

import argparse
import collections
import datetime
import faulthandler
import importlib.util
import pickle
import random
import re
import shutil
import struct
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
from storage_cases import SAMPLES, members_of, plain_values, safetensors_bytes, written_by, zip_bytes

import interop

# A file may expand to just under 1 GiB, and reading it may copy that once.
MEMORY_CAP = 3 << 30
HANG_SECONDS = 60
NUMBERS = [0, 1, -1, 2, 63, 65, 255, 2**16, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, 2**63, 2**64]
WRITTEN = ("torch", "npz", "paddle")
JSON_VALUES = [b"null", b"true", b"[]", b"{}", b"1.5", b"[[0]]", b"[0,0]", b"[1,1,1]"]


def installed(name):
    return importlib.util.find_spec(name) is not None


def objects(array):
    """What a pickle holds besides plain values, with a cycle and odd keys."""
    parser = collections.UserDict(w=array)
    parser.owner = parser
    values = [
        argparse.Namespace(w=array),
        Path("a"),
        datetime.date(2020, 1, 2),
        range(3),
        collections.deque([1]),
        collections.Counter("aab"),
    ]
    return {
        random.Random: {ValueError(1)},
        "cycle": parser,
        "values": values,
        "ragged": np.array([array, None], object),
    }


def hdf5_file(arrays):
    import h5py

    def write(file):
        with h5py.File(file, "w") as root:
            root.create_group("layer").update(arrays)
            root["text"] = "a"
            root.create_dataset("half", data=np.zeros(2, "V2")).attrs["dtype"] = "bfloat16"
            root.create_dataset("chunked", data=arrays["a"], chunks=(1, 2), compression="gzip")
            root.create_group("layers").update(b=arrays["a"], a=arrays["a"])
            root.attrs["layer_names"] = ["layers", "layer"]
            root["tied"], root["link"], root.attrs["name"] = root["layer/a"], h5py.SoftLink("/layer"), "model"

    return written_by(write)


def seed_files():
    """A valid file of each kind that can be read with the packages at hand."""
    arrays = {"a": np.arange(6.0).reshape(2, 3), "b": np.ones((2, 2), ">i2", order="F"), "c": np.array(1j)}
    tree = {**arrays, "tied": arrays["a"], "plain": plain_values()}
    state = collections.OrderedDict(arrays, tied=arrays["a"])
    state._metadata = {"": {"version": 1}}
    files = {
        "own": interop.dumps(tree),
        "flat": interop.dumps(arrays),
        "zlib": interop.dumps(tree, compress="zlib"),
        "npy": written_by(np.save, arrays["a"]),
        "npz": written_by(np.savez, **arrays),
        "deflated npz": written_by(np.savez_compressed, **arrays),
        **{f"pickle {protocol}": pickle.dumps(tree, protocol) for protocol in (2, 4, 5)},
        **{f"objects {protocol}": pickle.dumps(objects(arrays["a"]), protocol) for protocol in (1, 4)},
        "npy in a row": b"".join(written_by(np.save, array) for array in arrays.values()),
        **{f"written {name}": interop.dumps(state, format=name, metadata={"a": "b"}) for name in WRITTEN},
        "object npz": written_by(np.savez, meta=arrays),
    }
    samples = [
        "libtorch/nested.pt",
        "libtorch/named_pipe.ot",
        "torch_zip.pt",
        "torch_stream.pt",
        "paddle.pdparams",
        "version2.safetensors",
    ]
    if installed("zstandard"):
        files["zstd"] = interop.dumps(tree, compress="zstd")
    if installed("h5py") and installed("ml_dtypes"):
        files["hdf5"] = hdf5_file(arrays)
    if installed("ml_dtypes"):
        samples.append("version2_ragged.safetensors")
    if installed("msgpack"):
        samples.append("flax.msgpack")
    if installed("google"):
        samples += [
            *(f"docarray/array_{protocol}.bin" for protocol in ("protobuf", "protobuf-array")),
            "docarray/torch.pb",
            *["docarray/scipy_csr.pb", "docarray/torch_sparse.pb"] * installed("scipy"),
        ]
    if installed("scipy"):
        import scipy.sparse

        matrix = scipy.sparse.csr_array(np.array([[0, 1, 0, 0], [2, 0, 0, 3.0]]))
        forms = {layout: matrix.asformat(layout) for layout in ("csr", "csc", "coo", "bsr", "dia")}
        files |= {layout: written_by(scipy.sparse.save_npz, form, False) for layout, form in forms.items()}
        files["own sparse"] = interop.dumps([*forms.values(), matrix.tolil(), matrix.todok()])
        files["pickled sparse"] = pickle.dumps([matrix, matrix.tocoo()], 4)
        samples += ["libtorch/sparse_coo.pt", "torch_sparse.pt"]
    return files | {name: (SAMPLES / name).read_bytes() for name in samples}


def seed_folders():
    """Each sample folder with each of its files that we parse ourselves."""
    files = [("paddle_json", "inference.json"), ("paddle_json", "inference.pdiparams")] * installed("google")
    files += [("paddle_pdmodel", "inference.pdmodel")] * installed("google")
    if all(map(installed, ("tensorstore", "msgpack", "ml_dtypes"))):
        files += [("orbax_aggregated", "checkpoint"), ("orbax_aggregated", "_METADATA")]
    return files


def mutate_bytes(data, rng):
    data = bytearray(data or b"\0")
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, length, number = rng.randrange(len(data) + 1), rng.choice([1, 2, 4, 8]), rng.choice(NUMBERS)
        match rng.randrange(7):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                data[at : at + 1] = bytes([rng.randrange(8)])
            case 2:
                data[at : at + length] = (number % 256**length).to_bytes(length, "little")
            case 3:
                del data[at : at + length]
            case 4:
                start = rng.randrange(len(data) + 1)
                data[at:at] = data[start : start + 4 * length]
            case 5 if found := list(re.finditer(rb"K.", data, re.DOTALL)):  # a pickle's small integer
                data[slice(*rng.choice(found).span())] = pickle.dumps(number, 2)[2:-1]
            case 6 if found := list(re.finditer(rb"\[[\d,]*\]|\b\d+\b", data)):
                value = rng.choice([b"%d" % number, b"[%d,%d]" % (number, rng.choice(NUMBERS)), *JSON_VALUES])
                data[slice(*rng.choice(found).span())] = value
    return bytes(data)


def mutate(data, rng):
    """Mostly damages what is inside a container and repairs its checksums, to reach the inner parsers."""
    if rng.random() < 0.25:
        return mutate_bytes(data, rng)
    if data.startswith(b"PK"):
        members = members_of(data)
        name = rng.choice([name for name in members if re.search(r"data\.pkl$|\.npy$|/data/", name)])
        return zip_bytes(members | {name: mutate_bytes(members[name], rng)})
    if data.startswith(b"\x78\x9c"):
        return zlib.compress(mutate(zlib.decompress(data), rng))
    if data[8:10] == b'{"':
        end = 8 + struct.unpack("<Q", data[:8])[0]
        return safetensors_bytes(mutate_bytes(data[8:end], rng), data[end:])
    return mutate_bytes(data, rng)


def cap_memory(extra):
    if sys.platform == "linux":
        import resource  # which Windows lacks

        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + extra, used + extra))


def run_case(path, target, mmap, keys=None):
    try:
        tree = interop.load(path, to=target, mmap=mmap, keys=keys)
    except interop.InteropError as error:
        if isinstance(error.__cause__, MemoryError | RecursionError | Warning):
            raise
        return "refused"
    try:
        stored = interop.dumps(tree)
    except interop.InteropError as error:
        if not isinstance(error, TypeError):  # arrays of strings are read but not written
            raise
    else:
        # A repeated view that nobody can write is stored once, and rightly comes back as two tensors.
        assert interop.dumps(interop.loads(stored)) == stored or rb"tied\":false" in stored
    return "loaded"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--to", default="numpy", help="the framework to load into")
    parser.add_argument("--only", default="", help="part of the name of the files to damage")
    args = parser.parse_args(argv)
    interop.to(np.ones(1, np.float32), args.to)
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", interop.PrecisionWarning)
    warnings.simplefilter("ignore", interop.UnconvertedWarning)
    root, outcomes = Path(tempfile.mkdtemp(prefix="interop-fuzz-")), collections.Counter()
    # What is loaded, the file in it that is damaged, and that file's sound bytes.
    seeds = [(root / "case", root / "case", data) for name, data in seed_files().items() if args.only in name]
    for number, (sample, name) in enumerate(seed_folders()):
        if args.only in sample:
            folder = shutil.copytree(SAMPLES / sample, root / f"folder{number}")
            seeds.append((folder, folder / name, (folder / name).read_bytes()))
    print(f"If a case fails, it is left in {root}", flush=True)
    for path, file, data in seeds:
        file.write_bytes(data)
        assert run_case(path, "numpy", False) == "loaded"
    cap_memory(MEMORY_CAP)
    faulthandler.enable()
    for number in range(args.cases):
        if number % 100 == 0:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        rng = random.Random(f"{args.seed}/{number}")
        path, file, data = rng.choice(seeds)
        file.unlink()  # a tree from the last case may still map it
        file.write_bytes(mutate(data, rng))
        outcomes[run_case(path, args.to, rng.random() < 0.5, rng.choice([None, None, None, ["*"]]))] += 1
    faulthandler.cancel_dump_traceback_later()
    shutil.rmtree(root)
    print(f"{args.cases} cases: {outcomes['loaded']} loaded, {outcomes['refused']} refused")


if __name__ == "__main__":
    main()
