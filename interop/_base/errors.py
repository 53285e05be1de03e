"""The library's errors and warnings."""

import sys
import warnings
from typing import Any

MAX_DEPTH = 100  # of containers


class InteropError(Exception):
    """Every error that interop raises derives from this. Each is also the built-in error that fits its cause.

    Args:
        problem: What went wrong, as a sentence.
        remedy: What to do about it, as a sentence.
        plain_remedy: Another remedy, for functions that lack the argument of `to` that `remedy` names.
    """

    __module__ = "interop"
    ag_pass_through = True  # or AutoGraph replaces it with an error of its own
    context = ""  # what was being done
    path = ""  # of the leaf in a container, such as "['layers'][3].bias"

    def __init__(self, problem: object = "", remedy: object = "", *, plain_remedy: str = "") -> None:
        super().__init__(problem)
        self.remedy, self.plain_remedy = str(remedy), plain_remedy

    def __str__(self) -> str:
        path = self.path if len(self.path) <= 200 else f"{self.path[:100]}…{self.path[-100:]}"
        return " ".join(filter(None, (self.context, path and f"At x{path}:", self._problem(), self.remedy)))

    def _problem(self) -> str:
        return str(self.args[0])


class PrecisionWarning(UserWarning):
    """Floats were narrowed because the target cannot hold their width at present."""

    __module__ = "interop"


class UnconvertedWarning(UserWarning):
    """Something was left as it was, or was not rebuilt or not read. The message names its path."""

    __module__ = "interop"


class InteropTypeError(InteropError, TypeError):
    """The kind of object or its dtype cannot work."""


class InteropTracedError(InteropTypeError):
    """The tensor only stands for values that will exist later."""


class InteropValueError(InteropError, ValueError):
    """An argument or the data has a value that cannot work."""


class InteropOverflowError(InteropValueError, OverflowError):
    """A value does not fit the only dtype that the target offers."""


class InteropMemoryError(InteropValueError, MemoryError):
    """The result would not fit in memory."""


class InteropBufferError(InteropValueError, BufferError):
    """Memory cannot be shared or read. NumPy raises ValueError for this, and DLPack BufferError."""


class InteropImportError(InteropError, ImportError):
    """A package is missing or broken."""

    path: Any = ""  # ImportError has a field of this name too


class InteropGradientError(InteropValueError, RuntimeError):
    """The gradient would be wrong."""


class InteropModeError(InteropTypeError, NotImplementedError):
    """A kind of differentiation or compilation that cannot cross frameworks."""


def type_name(x: object) -> str:
    cls = type(x)
    return cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"


def summary(error: BaseException) -> str:
    """Another library's error on one line."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:300]}{'…' if len(text) > 300 else ''}"


def conversion_failed(x: object, target: str | None, error: Exception) -> InteropError:
    """Gives a framework's own error the context of the call."""
    action = f"Converting {type_name(x)} to {target}" if target else f"Reading {type_name(x)}"
    if isinstance(error, MemoryError):
        return InteropMemoryError(f"{action} ran out of memory.", "Free some, or convert it in slices.")
    kind = InteropTypeError if isinstance(error, TypeError) else InteropBufferError
    return kind(
        f"{action} failed with {summary(error)}.",
        "Check that the tensor holds plain numeric values, or make a fresh copy in its own framework and "
        "convert that.",
    )


def missing_package(package: str, purpose: str) -> InteropImportError:
    """Returns the error to raise when `purpose`, which starts the message, needs a `package` that is absent.

    Example:
        >>> print(missing_package("scipy", "A sparse result"))
        A sparse result needs scipy, which is not installed: pip install scipy
    """
    return InteropImportError(f"{purpose} needs {package}, which is not installed:", f"pip install {package}")


def traced_error(what: str) -> InteropTypeError:
    """Returns the error to raise for a tracer or any other stand-in that has no values. `what` names it.

    Example:
        >>> isinstance(traced_error("The JAX array"), TypeError)
        True
    """
    return InteropTracedError(
        f"{what} is a traced or symbolic value, so it has no data to convert.",
        "Convert outside the traced function, or call the other framework through interop.wrap.",
    )


def cycle_error() -> InteropError:
    return InteropValueError("The container holds itself.", "Remove the cycle.")


def depth_error() -> InteropError:
    return InteropValueError(f"Containers are nested more than {MAX_DEPTH} deep, the limit.", "Flatten them.")


def warn(message: str, category: type[Warning]) -> None:
    """Warns at the first line outside this package, so that filters and the printed source are useful."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("interop._"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
