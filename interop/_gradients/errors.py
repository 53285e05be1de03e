"""The errors of differentiation, which are also what the frameworks raise in the same case."""

from interop._errors import InteropTypeError, InteropValueError


class InteropGradientError(InteropValueError, RuntimeError):
    """The gradient would be wrong."""


class InteropModeError(InteropTypeError, NotImplementedError):
    """A kind of differentiation or compilation that cannot cross frameworks."""
