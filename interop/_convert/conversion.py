"""What every kind of conversion decides: its result's dtype and device, and whether it shares or copies."""

from interop._base.aliases import Tensor
from interop._base.devices import GPU_KINDS, is_host, split_device
from interop._base.dtypes import FOUR_BIT_DTYPES, nearest_dtype
from interop._base.errors import InteropBufferError, InteropTypeError, InteropValueError
from interop._base.sharding import Sharding
from interop._base.spec import Spec
from interop._convert.exported import Dense
from interop._convert.integers import can_overflow, require_integers, require_range
from interop._convert.narrowing import Narrowing, narrowing_of
from interop._convert.reasons import REASONS
from interop._core import Buffer, LoadedBackend, Request
from interop._protocol.forms import Deferred


class Conversion:
    """The decisions about one tensor. `to` runs it, and `explain` checks it and reports it as a Plan.

    Making one raises whatever can be known without reading the values.
    """

    request: Request
    dtype: str
    device: str
    layout = "dense"
    new_shape: tuple[int, ...] | None = None  # if it is not the source's
    sharding: Sharding | None = None
    narrowing: Narrowing | None = None
    forced_copy: str | None = None  # why the target would copy whatever it is given
    reason: str | None = None  # why it copies; None if it shares

    def run(self) -> Tensor:
        raise NotImplementedError

    def check(self) -> None:
        """Raises what `run` would raise about the values, without making the result."""

    def choose(self, shape: tuple[int, ...], dtype: str, device: str, request: Request) -> None:
        """Settles the result of a source that has this dtype and device."""
        target, self.request = request.target, request
        self.dtype, self.narrowing = choose_dtype(dtype, request, self.layout)
        require_pairs(shape, self.dtype, target)
        self.device = choose_device(device, request)
        if target.reviews:
            result = Spec(target.name, self.dtype, shape, self.device, self.layout)
            self.forced_copy = target.adapter.review(result)

    def reason_to_copy(self, tensor: Dense) -> str | None:
        """The core decides about memory. Only what it cannot know comes before that, or after."""
        request, form = self.request, tensor.form
        if isinstance(form, Deferred) or self.forced_copy:
            return REASONS["asked"] if request.copy else getattr(form, "reason", self.forced_copy)
        here = form.device
        moves = here != self.device and not (is_host(here) and is_host(self.device))
        if found := request.reason_to_copy(form, self.dtype, moves):
            return self._worded(found, form)
        return (
            None
            if here == "cpu" or has_handshake(here)
            else f"interop cannot order two frameworks' work on {here}"
        )

    def _worded(self, reason: str, buffer: Buffer) -> str:
        target = self.request.target
        return REASONS[reason].format(
            name=target.name,
            dtype=buffer.dtype,
            new_dtype=self.dtype,
            device=buffer.device,
            new_device=self.device,
            switch=self.narrowing and self.narrowing.switch,
            alignment=max(target.capabilities.alignment, buffer.itemsize),
        )

    def check_values(self, tensor: Dense) -> None:
        """Raises if the result's dtype cannot hold one of them."""
        if self.narrowing:
            self.narrowing.check(tensor.on_host().to_numpy())
        self.check_integers(tensor)

    def check_integers(self, tensor: Dense) -> None:
        found = tensor.spec
        if not can_overflow(found.dtype, self.dtype) or 0 in found.shape:
            return
        by_host = is_host(found.device) or found.dtype in FOUR_BIT_DTYPES
        extremes = None if by_host else tensor.source.adapter.value_range(tensor.tensor)
        if extremes is None:
            require_integers(tensor.on_host().to_numpy(), self.dtype)
        else:
            require_range(extremes, self.dtype)


class Unchanged(Conversion):
    """The tensor already is what was asked for."""

    def __init__(self, x: Tensor) -> None:
        self.x = x

    def run(self) -> Tensor:
        return self.x


def has_handshake(device: str) -> bool:
    """Whether memory there can be shared. Among accelerators, only CUDA's work can be ordered."""
    kind = split_device(device)[0]
    return kind == "cuda" or kind not in GPU_KINDS


def choose_device(here: str, request: Request) -> str:
    backend, wanted = request.target.adapter, request.device
    if wanted is None:
        if here != "cpu" and backend.has_device(here):
            return here
        if request.target.on_host:
            return "cpu"
        for kind in GPU_KINDS:  # a backend with no host tensors
            if backend.has_device(device := backend.current_device(kind)):
                return device
        raise InteropValueError(
            f"{backend.name} has no usable device in this process.", "Choose another target."
        )
    if wanted == "cpu" or ":" in wanted:
        return wanted
    if split_device(here)[0] == wanted and backend.has_device(here):
        return here
    return backend.current_device(wanted)


def choose_dtype(dtype: str, request: Request, layout: str = "dense") -> tuple[str, Narrowing | None]:
    target, wanted = request.target, request.dtype or dtype
    capabilities = target.capabilities
    held = (
        capabilities.dtypes
        if layout == "dense" or capabilities.sparse is None
        else capabilities.sparse.dtypes
    )
    if wanted not in held:
        wider = nearest_dtype(wanted, (name for name in held if not narrowing_of(name, target)))
        raise InteropTypeError(
            f"{target.name} has no {'' if layout == 'dense' else 'sparse '}tensors of dtype {wanted}.",
            f"Pass a dtype that it has, such as dtype={wider!r}.",
            plain_remedy=f"Cast it first to a dtype that it has, such as {wider}.",
        )
    narrowing = narrowing_of(wanted, target) if wanted in capabilities.narrowed_dtypes else None
    if narrowing and request.dtype:
        raise InteropTypeError(
            f"dtype={wanted!r} was asked for, and {target.name} lacks it at present.",
            f"To get it, {narrowing.switch}; or pass dtype={narrowing.narrow!r}.",
        )
    return narrowing.narrow if narrowing else wanted, narrowing


def require_pairs(shape: tuple[int, ...], dtype: str, target: LoadedBackend) -> None:
    if dtype in target.capabilities.packed_dtypes and (not shape or shape[-1] % 2):
        raise InteropValueError(
            f"{target.name} packs {dtype} in pairs along the last axis, and the shape {shape} has an odd "
            "length there.",
            'Pad that axis to an even length, or pass dtype="float32".',
            plain_remedy="Pad that axis to an even length, or cast it first to float32.",
        )


def require_rank(rank: int, limit: int, target: LoadedBackend) -> None:
    if rank > limit:
        raise InteropValueError(
            f"The tensor has {rank} dimensions, and {target.name} takes a rank of at most {limit}.",
            "Reshape it first.",
        )


def require_copy_allowed(reason: str | None, request: Request) -> None:
    if reason and request.copy is False:
        raise InteropBufferError(
            f"copy=False, but the conversion to {request.target.name} needs a copy: {reason}.",
            "Leave copy=None to allow one.",
        )
