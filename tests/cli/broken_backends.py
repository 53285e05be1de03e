"""Adapters with one fault each, which the conformance suite has to catch."""

from grid import Grid, GridBackend

from interop.backend import Buffer, Shortcuts


class WrongStrides(GridBackend):
    name = "strides"

    def import_dense(self, buffer):
        # The last axis is read as if it had no gaps.
        strides = list(buffer.strides)
        if strides and strides[-1] > buffer.itemsize:
            strides[-1] = buffer.itemsize
        options = {"owner": buffer, "readonly": buffer.readonly}
        return Grid(Buffer.from_address(buffer.address, buffer.dtype, buffer.shape, strides, **options))


class HiddenCopy(GridBackend):
    name = "copying"

    def import_dense(self, buffer):
        return Grid(buffer.to_numpy().copy())


class Leak(GridBackend):
    name = "leaking"
    kept = []  # noqa: RUF012

    def import_dense(self, buffer):
        self.kept.append(buffer)
        return Grid(buffer)


class EarlyRelease(GridBackend):
    name = "dangling"

    def import_dense(self, buffer):
        return Grid(
            Buffer.from_address(buffer.address, buffer.dtype, buffer.shape, buffer.strides, owner=None)
        )


class CopyingShortcut(GridBackend):
    name = "hasty"

    def shortcuts(self):
        return Shortcuts(import_dense=lambda buffer: Grid(buffer.to_numpy().copy()))


class UncheckedShards(GridBackend):
    name = "sharding"

    def import_sharded(self, sharded):
        return sharded.shards[0]
