"""Exports whose values depend on the dtype that is asked for."""

from collections.abc import Callable
from dataclasses import dataclass

from interop._base.spec import Spec
from interop._protocol.forms import Deferred


@dataclass(frozen=True)
class Provisional(Deferred):
    """Its `spec` has the default dtype. `settle` takes the one asked for, and may refuse it."""

    settle: Callable[[str | None], Deferred]


def provisional(reason: str, spec: Spec, settle: Callable[[str | None], Deferred]) -> Provisional:
    return Provisional(reason, spec, lambda: settle(None).make(), settle)
