"""torch packs two float4 values in a byte along the last axis, with the first in the low half."""

import numpy as np
import torch

from interop.backend import Buffer, Tensor, allocate, host_array

NAME, PACKED = "float4_e2m1fn", getattr(torch, "float4_e2m1fn_x2", None)


def unpacked_shape(x: Tensor) -> tuple[int, ...]:
    return (*x.shape[:-1], 2 * x.shape[-1]) if x.ndim else (2,)


def unpack(x: Tensor) -> Buffer:
    pairs, values = (
        np.atleast_1d(host_array(x.detach().view(torch.uint8))),
        allocate(unpacked_shape(x), "uint8"),
    )
    np.bitwise_and(pairs, 15, out=values.to_numpy()[..., 0::2])
    np.right_shift(pairs, 4, out=values.to_numpy()[..., 1::2])
    return values.view(NAME)


def pack(buffer: Buffer) -> Buffer:
    """As bytes."""
    values = buffer.view("uint8").to_numpy()
    pairs = allocate(values[..., 0::2].shape, "uint8")
    np.bitwise_or(values[..., 0::2] & 15, values[..., 1::2] << 4, out=pairs.to_numpy())
    return pairs
