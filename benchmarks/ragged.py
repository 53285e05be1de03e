"""Ragged conversions and padded batches, each beside the fastest native recipe."""

import importlib.util

import numpy as np

import interop
from benchmarks.measure import Work, race, show


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}"


def _shared(scale: float) -> list[list[str]]:
    import jax.numpy as jnp
    import pyarrow as pa
    import torch

    nest, rows = torch.nested.nested_tensor_from_jagged, []
    for width in (1, int(4096 * scale) or 1):
        offsets = np.arange(1001) * width
        values = interop.to(np.ones(offsets[-1], np.float32), "numpy", copy=True)
        ragged, column = interop.Ragged(values, offsets), pa.LargeListArray.from_arrays(offsets, values)
        nested, splits = interop.to(ragged, "torch"), interop.to(ragged, "tensorflow")
        cases: dict[str, tuple[object, str, Work]] = {
            "NumPy to torch": (
                ragged,
                "torch",
                lambda r=ragged: nest(*map(torch.from_numpy, (r.values, r.offsets))),
            ),
            "torch to NumPy": (nested, "numpy", lambda x=nested: (x.values().numpy(), x.offsets().numpy())),
            "Arrow to NumPy": (
                column,
                "numpy",
                lambda x=column: (x.flatten().to_numpy(), x.offsets.to_numpy()),
            ),
            "TensorFlow to JAX": (
                splits,
                "jax",
                lambda x=splits: (jnp.from_dlpack(x.values), jnp.asarray(x.row_splits.numpy())),
            ),
        }
        for name, (x, target, recipe) in cases.items():
            assert interop.explain(x, target).shares
            seconds = race({"ours": lambda x=x, target=target: interop.to(x, target), "recipe": recipe})
            times = seconds["ours"], seconds["recipe"]
            rows.append([name, f"{len(values):,}", *map(_micro, times), f"{times[1] / times[0]:.2f}×"])
    return sorted(rows, key=lambda row: row[0])


def _collator() -> object:
    """Transformers' own, if that is installed."""
    if not importlib.util.find_spec("transformers"):
        return None
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0}, "[PAD]"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    return transformers.DataCollatorWithPadding(tokenizer)


def _padding() -> list[list[str]]:
    import jax.numpy as jnp
    import paddle
    import tensorflow as tf
    import torch

    generator, collator, rows = np.random.default_rng(0), _collator(), []
    arrays = [generator.integers(1, 30_000, length) for length in (512, *generator.integers(1, 513, 63))]
    sources = {
        "lists": ([x.tolist() for x in arrays], lambda x: torch.from_numpy(np.array(x))),
        "NumPy": (arrays, torch.from_numpy),
        "torch": (list(map(torch.tensor, arrays)), None),
    }
    handovers = {
        "numpy": torch.Tensor.numpy,
        "torch": lambda x: x,
        "tensorflow": lambda x: tf.constant(x.numpy()),
        "paddle": paddle.from_dlpack,
        "jax": lambda x: jnp.asarray(x.numpy()),
    }
    for name, (items, as_torch) in sources.items():
        for target, hand_over in handovers.items():

            def by_torch(items=items, as_torch=as_torch, hand_over=hand_over) -> object:
                tensors = list(map(as_torch, items)) if as_torch else items
                batch = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)
                mask = np.arange(batch.shape[1]) < np.array([x.numel() for x in tensors])[:, None]
                return hand_over(batch), hand_over(torch.from_numpy(mask))

            work = {
                "ours": lambda items=items, target=target: interop.stack(items, to=target, pad=0, mask=True),
                "torch": by_torch,
            }
            if collator:
                features = [{"input_ids": item} for item in items]
                work["collator"] = lambda x=features, give=hand_over: list(map(give, collator(x).values()))
            seconds = race(work, rounds=11)
            speeds = [
                f"{seconds[peer] / seconds['ours']:.1f}×" if peer in seconds else "-"
                for peer in ("torch", "collator")
            ]
            rows.append([f"{name} to {target}", _micro(seconds["ours"]), *speeds])
    return rows


def _growth(scale: float) -> list[list[str]]:
    import pyarrow as pa

    def cases(count: int) -> dict[str, Work]:
        offsets = np.arange(100 * count + 1) * 4
        ragged = interop.Ragged(np.ones(offsets[-1], np.int32), offsets)
        lists, numbers = (pa.chunked_array([pa.array(chunk)] * count) for chunk in ([[1, 2], [3]], [1, 2]))
        items = interop.unstack(interop.Ragged(ragged.values[: 4 * count], offsets[: count + 1]))
        return {
            "100 rows, shared": lambda: interop.to(ragged, "torch"),
            "100 rows, padded": lambda: interop.to(ragged, "torch", pad=0),
            "an item of stack(ragged=True)": lambda: interop.stack(items, ragged=True),
            "a chunk of Arrow's lists": lambda: interop.to(lists, "torch"),
            "a chunk of Arrow's numbers": lambda: interop.to(numbers, "torch"),
            "a chunk of lists, in padded batches": lambda: list(
                interop.batches(lists, 64, to="torch", pad=0)
            ),
        }

    few, many = (cases(max(1, int(count * scale))) for count in (1000, 10_000))
    timed = {name: race({"few": few[name], "many": many[name]}, rounds=5) for name in few}
    return [
        [name, *(f"{time * 1e3:.2f}" for time in times.values()), f"{times['many'] / times['few']:.1f}"]
        for name, times in timed.items()
    ]


def run(scale: float) -> None:
    show(
        "Sharing 1,000 ragged rows",
        ["Call", "Values", "interop, µs", "Unchecked recipe, µs", "Speed"],
        _shared(scale),
    )
    show(
        "Padding 64 sequences of up to 512 tokens, with masks",
        ["Call", "interop, µs", "Speed against pad_sequence", "Speed against Transformers' collator"],
        _padding(),
    )
    show(
        "Ten times the rows",
        ["For each unit", "1,000 units, ms", "10,000 units, ms", "Ratio"],
        _growth(scale),
    )
