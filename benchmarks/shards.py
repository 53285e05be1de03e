"""A DTensor into JAX and back on two processes, against a gather and a new placement."""

import multiprocessing
import os
import socket
import tempfile
import time
import warnings

from benchmarks.measure import Work, peak_extra_bytes, show

WORLD, WIDTH, ROUNDS = 2, 4096, 5


def _seconds(work: Work) -> float:
    """The best of a fixed number of rounds, since every rank has to make the same collective calls."""
    import torch.distributed as dist

    times = []
    for _ in range(ROUNDS):
        dist.barrier()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _rows(nbytes: int, mesh: object) -> list[list[str]]:
    import jax
    import torch
    from jax.experimental.multihost_utils import process_allgather
    from torch.distributed.tensor import DTensor, Shard, distribute_tensor

    import interop
    from interop._base.memory import format_bytes

    x = DTensor.from_local(torch.ones(max(nbytes // (4 * WIDTH * WORLD), 1), WIDTH), mesh, [Shard(0)])
    array = interop.to(x, "jax")

    def gathered_into_jax() -> object:
        whole = x.full_tensor().numpy()
        # jax.device_put of a host array would also compare it across the processes, which takes far longer.
        return jax.make_array_from_callback(x.shape, array.sharding, whole.__getitem__).block_until_ready()

    def gathered_into_torch() -> object:
        whole = torch.from_numpy(process_allgather(array, tiled=True))
        return distribute_tensor(whole, mesh, [Shard(0)], src_data_rank=None)

    cases = {
        "torch to JAX": (lambda: interop.to(x, "jax").block_until_ready(), gathered_into_jax),
        "torch to JAX, copy=False": (
            lambda: interop.to(x, "jax", copy=False).block_until_ready(),
            gathered_into_jax,
        ),
        "JAX to torch": (lambda: interop.to(array, x), gathered_into_torch),
        "JAX to torch, copy=False": (lambda: interop.to(array, x, copy=False), gathered_into_torch),
    }
    rows = []
    for name, works in cases.items():
        ours, theirs = map(_seconds, works)
        times = [f"{1e3 * ours:.2f} ms", f"{1e3 * theirs:.1f} ms", f"{theirs / ours:,.0f}×"]
        peaks = [format_bytes(max(peak_extra_bytes(work), 0)) for work in works]
        rows.append([name, format_bytes(4 * x.numel()), *times, *peaks])
    return rows


def _rank(rank: int, scale: float, folder: str, address: str) -> None:
    import jax
    import torch.distributed as dist
    from torch.distributed.tensor import init_device_mesh

    warnings.simplefilter("ignore")  # the peers' own
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=WORLD)
    jax.distributed.initialize(
        address, WORLD, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    mesh = init_device_mesh("cpu", (WORLD,))
    rows = [row for size in (2**20, 2**30) for row in _rows(int(scale * size), mesh)]
    if rank == 0:
        header = [
            "Work",
            "Whole size",
            "interop",
            "Gather",
            "Speed-up",
            "interop's peak memory",
            "Gather's peak memory",
        ]
        show(f"Sharded tensors on {WORLD} processes", header, rows)
    dist.destroy_process_group()


def run(scale: float = 1.0) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        spawn = multiprocessing.get_context("spawn")
        ranks = [spawn.Process(target=_rank, args=(rank, scale, folder, address)) for rank in range(WORLD)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    if any(process.exitcode for process in ranks):
        raise RuntimeError("A rank failed.")
