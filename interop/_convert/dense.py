"""Plans and performs a dense conversion in general. The compiled path is this one's commonest case."""

from interop._base import memory
from interop._base.aliases import Tensor
from interop._base.devices import is_host
from interop._convert import gpu
from interop._convert.casts import cast
from interop._convert.exports import export_made, on_host
from interop._convert.integers import can_overflow, require_integers, require_range
from interop._convert.outcome import Outcome, Step, choose_outcome, require_copy_allowed, require_rank
from interop._convert.ties import once_for_ties
from interop._core import Buffer, LoadedBackend, Request
from interop._protocol.forms import Deferred


def plan_dense(x: Tensor, source: LoadedBackend, exported: Buffer | Deferred, request: Request) -> Step:
    target = request.target
    found = exported.spec if isinstance(exported, Deferred) else exported
    outcome = choose_outcome(found.shape, found.dtype, found.device, request)
    require_rank(len(found.shape), target.capabilities.max_rank, target)
    reason = _reason_to_copy(exported, outcome, request)
    require_copy_allowed(reason, request)
    if reason is None:
        assert isinstance(exported, Buffer)
        must_share = request.copy is False
        if is_host(outcome.device):
            return Step(outcome, None, lambda: _share_host(exported, target, outcome.device, must_share))
        return Step(outcome, None, lambda: gpu.share(exported, source, target, must_share))
    if is_host(outcome.device):
        memory.require_tensor(found.shape, outcome.dtype)

    def make() -> Tensor:
        result = _copy(x, source, exported, target, outcome)
        if outcome.narrowing:
            outcome.narrowing.warn_if_rounding()
        return result

    def check() -> None:
        if outcome.narrowing:
            outcome.narrowing.check(on_host(x, source, exported).to_numpy())
        _require_integers(x, source, exported, outcome.dtype)

    return Step(outcome, reason, lambda: once_for_ties(exported, request, make), check=check)


def _require_integers(x: Tensor, source: LoadedBackend, exported: Buffer | Deferred, dtype: str) -> None:
    found = exported.spec if isinstance(exported, Deferred) else exported
    if not can_overflow(found.dtype, dtype) or 0 in found.shape:
        return
    if not is_host(found.device) and (extremes := source.adapter.value_range(x)) is not None:
        require_range(extremes, dtype)
    else:
        require_integers(on_host(x, source, exported).to_numpy(), dtype)


def _reason_to_copy(exported: Buffer | Deferred, outcome: Outcome, request: Request) -> str | None:
    if request.copy:
        return "copy=True asks for one"
    if isinstance(exported, Deferred):
        return exported.reason
    if exported._copied:
        return "its producer exports only a copy"
    if outcome.forced_copy:
        return outcome.forced_copy
    if outcome.narrowing:
        return f"{exported.dtype} is narrowed to {outcome.dtype} (to keep it, {outcome.narrowing.switch})"
    if outcome.dtype != exported.dtype:
        return f"{exported.dtype} is cast to {outcome.dtype}"
    if outcome.device != exported.device and not (is_host(outcome.device) and is_host(exported.device)):
        return f"the data moves from {exported.device} to {outcome.device}"
    if not gpu.can_share(exported.device):
        return f"interop cannot order two frameworks' work on {exported.device}"
    return request.target.obstacle(exported, request.copy is False)


def _copy(
    x: Tensor, source: LoadedBackend, exported: Buffer | Deferred, target: LoadedBackend, outcome: Outcome
) -> Tensor:
    found = exported.spec if isinstance(exported, Deferred) else exported
    among_devices = not (is_host(found.device) or is_host(outcome.device))
    if among_devices:  # where a framework makes the cast
        _require_integers(x, source, exported, outcome.dtype)
        if source is target and not (outcome.narrowing or outcome.forced_copy):
            return gpu.copy(x, target, outcome.device, outcome.dtype)
    if isinstance(exported, Deferred):
        x = exported.make()
        source, exported = export_made(x, target)
    if not is_host(exported.device):
        if among_devices and gpu.can_share(exported.device):
            if exported._writer == "interop" and not _reason_to_copy(
                exported.view(), outcome, Request(target)
            ):
                return gpu.share(exported, source, target)
            if (result := gpu.copy_across(x, source, exported, target, outcome)) is not None:
                return result
        exported = on_host(x, source, exported)
    if exported.dtype != outcome.dtype:
        exported = cast(exported, outcome.dtype, outcome.narrowing)
    if not is_host(outcome.device):
        fits = exported._is_canonical() and not target.obstacle(exported, must_share=True)
        staged = exported.view() if fits else exported._copy()
        staged.on_share = None
        return import_private(staged, target, outcome.device)
    if exported._writer == "interop" and not target.obstacle(exported):
        return _share_host(exported, target, outcome.device)
    return target.copy(exported.view(device=outcome.device))


def _share_host(buffer: Buffer, target: LoadedBackend, device: str, must_share: bool = False) -> Tensor:
    return target.share(buffer if device == buffer.device else buffer.view(device=device), must_share)


def import_private(buffer: Buffer, target: LoadedBackend, device: str) -> Tensor:
    """Hands over host memory that nothing else refers to, or that is only read to upload it."""
    return _share_host(buffer, target, device) if is_host(device) else gpu.upload(buffer, target, device)
