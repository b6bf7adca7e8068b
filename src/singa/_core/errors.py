"""The errors and warnings that users can catch."""


class ShapeError(ValueError, AssertionError):
    """A shape, rank or axis does not fit. SINGA's programs catch these as `AssertionError`."""


class DTypeError(TypeError, ValueError, AssertionError):
    """An element type does not fit."""


class DeviceError(RuntimeError, ValueError, AssertionError):
    """A device is unavailable, or operands are on different devices."""
