"""Profiles, a tile's middle stage: a kernel's formula, on vectors and NumPy arrays alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from dkernel.backend.cpu.vector import exp2_neg

__all__ = ["LOG2_E", "Form", "TileProfile", "Values", "exp2_neg"]

LOG2_E = 1 / math.log(2)

#: What a profile takes and gives: a NumPy array, or a `vector.Value` that stands in for one.
Values: TypeAlias = Any


def _unchanged(values: Values) -> Values:
    return values


@dataclass(frozen=True)
class Form:
    """A kernel as the back end sees it: profile(scale × Σ|x − y|ᵖ), or profile(scale × x·y)."""

    #: The power p, or None for inner products.
    power: float | None
    #: Equal profiles share their machine code, whatever the scale.
    profile: Callable[[Values], Values] = _unchanged
    scale: float = 1.0
    #: How far off a scaled squared distance may be, in rounding units. |x|² + |y|² − 2x·y is used
    #: only within that; zero rules it out.
    allowance: float = 0.0

    @np.errstate(over="ignore")
    def apply(self, values: np.ndarray) -> np.ndarray:
        """The entries for some distances or products, which it overwrites."""
        if self.scale != 1:
            values *= self.scale
        return self.profile(values)


@dataclass(frozen=True)
class TileProfile:
    """A form's profile in a tile. Distances arrive with the scale applied, and products without."""

    profile: Callable[[Values], Values]
    scales: bool

    def __call__(self, value: Values, number: Callable[[str], Values]) -> Values:
        return self.profile(value * number("scale") if self.scales else value)
