"""What dkernel raises. Every message names the cause, the place and the remedy."""


class InputError(ValueError):
    """The data or a parameter cannot be used."""


class StoreError(OSError):
    """A store is damaged or incomplete, or a write to it was refused."""


class AccuracyWarning(UserWarning):
    """A result is sound, but less accurate or more costly than was asked for."""
