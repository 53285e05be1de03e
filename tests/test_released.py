"""What the last release's user docs show keeps working, and what it stored keeps opening."""

import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import interop
from interop._cli import main

# Calls as the docs show them: positional arguments, and keywords with their defaults.
OPTIONS = dict.fromkeys(("dtype", "device", "layout", "copy"))
CALLS = {
    "to": ("x target", OPTIONS),
    "explain": ("x target", OPTIONS),
    "spec": ("x", {}),
    "backend_of": ("x", {}),
    "available": ("", {}),
    "register": ("backend", {}),
    "stack": ("xs", {"to": None}),
    "unstack": ("x", {}),
    "batches": ("source size", {"to": None, "map": None, "workers": 0}),
    "wrap": ("fn backend", {"out": None, "vjp": None, "vmap": "rows"}),
    "functional": ("module", {}),
    "register_container": ("cls flatten unflatten", {}),
    "save": ("path tree", {"format": None}),
    "load": ("path", {"to": None, "device": None, "mmap": False, "keys": None, "like": None}),
    "dumps": ("tree", {"format": None, "compress": None}),
    "loads": ("data", {"to": None, "format": None, "keys": None, "like": None}),
    "pack": ("tree", {}),
    "unpack": ("packed", {"to": None}),
}
FLAGS = {
    "doctor": "--json",
    "check": "--backend --device --json -k",
    "inspect": "FILE",
    "convert": "--format safetensors libtorch ot protobuf",
}


@pytest.mark.parametrize("name", CALLS)
def test_a_documented_call_still_fits(name):
    (positional, keywords), signature = CALLS[name], inspect.signature(getattr(interop, name))
    bound = signature.bind(*positional.split(), **keywords)
    assert bound.arguments == {argument: argument for argument in positional.split()} | keywords
    assert {keyword: signature.parameters[keyword].default for keyword in keywords} == keywords


@pytest.mark.parametrize("command", FLAGS)
def test_a_documented_flag_is_kept(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(FLAGS[command].split()) <= set(re.findall(r"[\w-]+", capsys.readouterr().out))


@pytest.mark.needs("scipy", "ml_dtypes")
def test_a_pickled_pack_of_the_release_still_opens():
    """The sample is never written again."""
    data = Path(__file__).with_name("storage").joinpath("samples/packed_version1.pickle").read_bytes()
    packed = pickle.loads(data)
    tree = interop.unpack(packed, to="numpy")
    assert tree["plain"] == {"epoch": 7, "name": "naïve", (1, 2): [None, b"\0"]}
    assert (tree["half"].dtype, tree["half"].tolist()) == (np.dtype("bfloat16"), [1, 2])
    assert tree["tied"][0] is tree["tied"][1]
    assert tree["tied"][0].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (tree["sparse"].format, tree["sparse"].toarray().tolist()) == ("csr", [[0, 1, 0], [2, 0, 3]])
    assert b"interop._storage.packing" in pickle.dumps(packed)
