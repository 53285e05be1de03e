"""The pytest plug-in for other libraries: `pytest_plugins = ["interop.testing.fixtures"]`."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import interop
from interop._base.aliases import Array, Tensor
from interop._base.dtypes import NARROWER, STANDARD_DTYPES, read_dtype
from interop._base.errors import InteropValueError
from interop._core import Buffer
from interop._protocol.topics.devices import all_devices
from interop.testing.elements import read_elements
from interop.testing.kits import kit_for
from interop.testing.samples import DTYPES, rows_of, varied
from interop.testing.selection import devices_named, kits_named, listed

__all__ = ["Awkward", "Framework", "RaggedInput"]
_FRAMEWORKS = pytest.StashKey[list["Framework"]]()


@dataclass(frozen=True)
class Framework:
    """One backend on one device, which the fixture `framework` gives to a test.

    Attributes:
        name: The name of the backend, such as `"torch"`.
        device: The name of the device, such as `"cpu"` or `"cuda:0"`.
    """

    name: str
    device: str

    def __str__(self) -> str:
        return f"{self.name}-{self.device}"

    def tensor(self, values: Any, dtype: Any = None, *, layout: str | None = None) -> Tensor:
        """Returns a new tensor of this framework on this device.

        Args:
            values: Anything that `interop.to` reads as one dense or sparse tensor.
            dtype: By default this is NumPy's dtype for the values, or its 32-bit counterpart where the
                framework cannot hold 64 bits.
            layout: A sparse layout such as `"coo"`, as in `interop.to`.

        Raises:
            InteropError: The framework cannot hold the values, the dtype or the layout.

        Example:
            >>> Framework("numpy", "cpu").tensor([1, 2], "int8")
            array([1, 2], dtype=int8)
        """
        kit = kit_for(self.name)
        dtype = self._dtype_for(values) if dtype is None else read_dtype(dtype)
        is_dense = kit.capabilities.dense and layout in (None, "dense")
        if is_dense and dtype in STANDARD_DTYPES and kit.holds(dtype):
            on_host = interop.to(values, "numpy", dtype=dtype, device="cpu", layout="dense")
            return kit.make(on_host, self.device)  # by the framework's own call, as users will make theirs
        return interop.to(values, self.name, dtype=dtype, device=self.device, layout=layout, copy=True)

    def _dtype_for(self, values: Any) -> str:
        """Narrowed here, since `to` would warn of it, and many test suites make warnings errors."""
        own: str = interop.spec(values).dtype
        if own not in NARROWER or kit_for(self.name).holds(own):
            return own
        wide = read_elements(values).values
        if Buffer.from_numpy(wide)._cast(NARROWER[own], checked=True) is None:
            raise InteropValueError(
                f"{self.name} cannot hold {own}, and these values do not fit {NARROWER[own]}.",
                "Test it with smaller ones.",
            )
        return NARROWER[own]


@dataclass(frozen=True, eq=False)
class Awkward:
    """An input of a kind that often breaks a library, which the fixture `awkward` gives to a test.

    Attributes:
        name: The kind of input, such as `"reversed"`, `"empty"` or `"bfloat16"`.
        values: What the tensor shows, as a read-only float32 NumPy array.
        tensor: A function that makes a new tensor of this kind.
    """

    name: str
    values: Array
    tensor: Callable[[], Tensor]

    def __str__(self) -> str:
        return self.name.replace(" ", "_")


@functools.cache
def _awkward_inputs(framework: Framework) -> list[Awkward]:
    kit, values = kit_for(framework.name), varied("float32", (3, 4, 6))
    values.flags.writeable = False

    def view(wanted: str) -> Tensor:
        return next(x for name, x, _ in kit.views(values, framework.device) if name == wanted)

    made = {"empty": (values[:0], "float32")}
    if kit.capabilities.dense:
        made["scalar"] = values[0, 0, 0, ...], "float32"
        halves = [dtype for dtype in ("float16", "bfloat16") if dtype in DTYPES or kit.name != "numpy"]
        made |= {dtype: (values, dtype) for dtype in halves if kit.holds(dtype)}
    views = kit.views(values, framework.device)
    return [
        *(Awkward(name, shown, functools.partial(view, name)) for name, _, shown in views),
        *(Awkward(name, how[0], functools.partial(framework.tensor, *how)) for name, how in made.items()),
    ]


@dataclass(frozen=True, eq=False)
class RaggedInput:
    """One of a framework's ways to hold rows of different lengths, which the fixture `ragged_input` gives.

    Attributes:
        name: The kind of input, such as `"jagged tokens"` or `"holes boxes"`.
        rows: What the tensor shows, as read-only NumPy arrays. One of them is empty.
        tensor: A function that makes a new ragged tensor of this kind.
    """

    name: str
    rows: tuple[Array, ...]
    tensor: Callable[[], Tensor]

    def __str__(self) -> str:
        return self.name.replace(" ", "_")


@functools.cache
def _ragged_inputs(framework: Framework) -> list[RaggedInput]:
    kit, offsets = kit_for(framework.name), np.array([0, 2, 2, 7, 8], np.int32)

    def make(values: Array, wanted: str) -> Tensor:
        return next(x for name, x in kit.ragged_forms(values, offsets, framework.device) if name == wanted)

    contents = {"tokens": varied("int32", (8,)), "boxes": varied("float32", (8, 4))}
    for values in contents.values():
        values.flags.writeable = False
    return [
        RaggedInput(
            f"{name} {content}", tuple(rows_of(values, offsets)), functools.partial(make, values, name)
        )
        for content, values in (contents.items() if kit.capabilities.dense else ())
        for name, _ in kit.ragged_forms(values, offsets, framework.device)
    ]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("interop")
    for subject in ("backend", "device"):
        group.addoption(
            f"--interop-{subject}",
            action="append",
            metavar="NAMES",
            help=f"{subject}s for the fixture `framework`, comma-separated; "
            "default: all that are present and have dense tensors",
        )


def _frameworks(config: pytest.Config) -> list[Framework]:
    if _FRAMEWORKS not in config.stash:
        asked = listed(config, "--interop-backend")
        kits = [kit for kit in kits_named(asked) if asked or kit.capabilities.dense]
        devices = devices_named(listed(config, "--interop-device"), kits)
        found = []
        for kit in kits:
            usable = list(filter(kit.has_device, devices)) if devices else all_devices(kit.backend)
            if asked and not usable:
                raise pytest.UsageError(
                    f"{kit} was asked for, and cannot use {devices or 'any device here'}."
                )
            found += [Framework(kit.name, device) for device in usable]
        config.stash[_FRAMEWORKS] = found
    return config.stash[_FRAMEWORKS]


def pytest_configure(config: pytest.Config) -> None:
    # What was asked for must be there, whichever tests run. Otherwise no framework is imported until needed.
    if listed(config, "--interop-backend") or listed(config, "--interop-device"):
        _frameworks(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "framework" not in metafunc.fixturenames:
        return
    frameworks = _frameworks(metafunc.config)
    offered: dict[str, Any] = {"awkward": _awkward_inputs, "ragged_input": _ragged_inputs}
    names = [name for name in offered if name in metafunc.fixturenames]
    cases = [
        (each, *given)
        for each in frameworks
        for given in itertools.product(*(offered[name](each) for name in names))
    ]
    metafunc.parametrize(("framework", *names), cases, indirect=True, ids=str)


@pytest.fixture(scope="session")
def framework(request: pytest.FixtureRequest) -> Framework:
    """Runs a test once for each backend on each of its devices, and gives it that `Framework`.

    The options `--interop-backend` and `--interop-device` choose among them. The run fails if one that is
    asked for is missing. A backend that has no dense tensors is used only if it is asked for.
    """
    chosen: Framework = request.param
    return chosen


@pytest.fixture(scope="session")
def awkward(request: pytest.FixtureRequest, framework: Framework) -> Awkward:
    """Runs a test once for each awkward input of each framework, and gives it that `Awkward`.

    The inputs are the framework's own views, an empty tensor, a scalar, and its 16-bit floats.
    """
    chosen: Awkward = request.param
    return chosen


@pytest.fixture(scope="session")
def ragged_input(request: pytest.FixtureRequest, framework: Framework) -> RaggedInput:
    """Runs a test once for each ragged input of each framework, and gives it that `RaggedInput`.

    The inputs are int32 tokens and float32 boxes, in each of the framework's ragged forms.
    """
    chosen: RaggedInput = request.param
    return chosen
