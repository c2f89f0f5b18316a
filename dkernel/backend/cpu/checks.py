"""What compiled code takes for granted, and so must be checked before it runs."""

import numpy as np

from dkernel.errors import InputError


def require_width(shape: tuple[int, ...], features: int) -> None:
    """Compiled loops have no bounds checks, so rows of another width would be read past."""
    if shape[1:] != (features,):
        raise InputError(
            f"Points of shape {shape} cannot be compared with points of {features} features. "
            "Give the same features, in the same order."
        )


def magnitudes(values: np.ndarray) -> tuple[float, float]:
    """The least absolute value that is not zero (or infinity), and the greatest."""
    sizes = np.abs(values)
    return float(sizes.min(where=sizes > 0, initial=np.inf)), float(sizes.max(initial=0))
