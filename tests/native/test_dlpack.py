"""Buffer as a DLPack producer, and what producers are asked and believed."""

import numpy as np
import pytest

import interop
from interop import InteropError, to
from interop.backend import Backend, Buffer, Capabilities
from interop.testing.samples import capsule_flags
from interop.testing.suite.producer import CountingProducer

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
FROZEN = np.broadcast_to(VALUES, VALUES.shape)
READ_ONLY, COPIED = 1, 2
MODERN = {"max_version": (1, 0)}


@pytest.mark.parametrize("x", [VALUES, VALUES.T[::-1], FROZEN, VALUES.astype(">f4"), VALUES[:0]])
def test_a_copy_on_request(x):
    buffer = Buffer.from_numpy(x)
    copy = np.from_dlpack(buffer, copy=True)
    assert (copy.tolist(), np.shares_memory(copy, x)) == (x.tolist(), False)
    assert capsule_flags(buffer.__dlpack__(copy=True, **MODERN)) == COPIED
    assert Buffer.from_capsule(buffer.__dlpack__(copy=True)).to_numpy().tolist() == x.tolist()


def test_memory_is_shared_if_it_can_be_described():
    for copy in (None, False):
        assert np.shares_memory(np.from_dlpack(Buffer.from_numpy(VALUES.T), copy=copy, device="cpu"), VALUES)
    swapped = Buffer.from_numpy(VALUES.astype(">f4"))
    assert np.from_dlpack(swapped).tolist() == VALUES.tolist()
    with pytest.raises(BufferError, match="cannot describe"):
        np.from_dlpack(swapped, copy=False)


def test_read_only_memory_needs_a_capsule_that_can_say_so():
    buffer = Buffer.from_numpy(FROZEN)
    assert capsule_flags(buffer.__dlpack__(**MODERN)) == READ_ONLY
    for options in ({}, {"copy": False}, {"max_version": (0, 8)}):
        with pytest.raises(BufferError, match="read-only"):
            buffer.__dlpack__(**options)


def test_the_adapter_that_was_given_read_only_memory_may_take_a_legacy_capsule():
    class Legacy(Backend):
        name, capabilities = "legacy-consumer", Capabilities(memory="immutable")

        def import_dense(self, buffer):
            return Buffer.from_capsule(buffer.__dlpack__())

    interop.register(Legacy)
    buffer = Buffer.from_numpy(FROZEN)
    assert to(buffer, Legacy.name, copy=False).address == buffer.address
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()


def test_streams_and_devices():
    host = Buffer.from_numpy(VALUES)
    for stream in (-1, 0, 1, 77):
        with pytest.raises(BufferError, match="no streams"):
            host.__dlpack__(stream=stream)
    with pytest.raises(BufferError, match="not to"):
        host.__dlpack__(dl_device=(2, 0))
    assert Buffer.from_capsule(host.view(device="cpu:1").__dlpack__(dl_device=(1, 0))).device == "cpu"
    labelled = host.view(device="cuda:0")  # only a label: nothing here reads it
    assert Buffer.from_capsule(labelled.__dlpack__(stream=1, dl_device=(2, 0))).device == "cuda:0"
    for options in ({"stream": 0}, {"copy": True}, {"dl_device": (1, 0), "copy": False}):
        with pytest.raises(BufferError):
            labelled.__dlpack__(**options)


def test_a_capsule_that_is_flagged_as_a_copy_is_not_called_shared():
    producer = CountingProducer(VALUES, flags=COPIED)
    assert not interop.explain(producer, "numpy").shares
    for call in (to, interop.explain):
        with pytest.raises(BufferError, match="only a copy"):
            call(producer, "numpy", copy=False)
    assert to(producer, "numpy", copy=True).ctypes.data == producer.values.ctypes.data  # not copied twice


def test_copy_false_reaches_the_producer():
    class Copying:
        def __dlpack__(self, *, copy=None, **options):
            if copy is False:
                raise BufferError("it lives on disk")
            return VALUES.copy().__dlpack__(**options)

    class WithoutCopy:
        def __dlpack__(self, max_version=None):
            return VALUES.__dlpack__(max_version=max_version)

    assert to(Copying(), "numpy").tolist() == VALUES.tolist()
    for x in (Copying(), {"leaf": Copying()}):
        with pytest.raises(InteropError, match="copy=False.*on disk"):
            to(x, "numpy", copy=False)
    assert to(WithoutCopy(), "numpy", copy=False).flags.writeable
