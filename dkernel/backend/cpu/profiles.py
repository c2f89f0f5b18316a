"""Profiles, a tile's middle stage: a kernel's formula, on vectors and NumPy arrays alike.

The geometry's value arrives scaled, so that the decay is a plain power of two.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.backend.cpu.tile import Profile
from dkernel.backend.cpu.vector import exp2_neg

Numbers = Callable[[str], Any]
LOG2_E = 1 / math.log(2)


def decay(value: Any, number: Numbers) -> Any:
    return exp2_neg(value)


@dataclass(frozen=True)
class Matern:
    """Of the square of √(2ν) × distance / length scale."""

    nu: float

    def __call__(self, value: Any, number: Numbers) -> Any:
        r = np.sqrt(np.minimum(np.maximum(value, 0), 1e6))  # or 0 × infinity could arise
        falling = exp2_neg(r * LOG2_E)
        if self.nu == 0.5:
            return falling
        return falling * (r + 1 if self.nu == 1.5 else (r * (1 / 3) + 1) * r + 1)


@dataclass(frozen=True)
class Polynomial:
    degree: int

    def __call__(self, value: Any, number: Numbers) -> Any:
        return (value * number("scale") + number("offset")) ** self.degree


@dataclass(frozen=True)
class Squared:
    profile: Profile

    def __call__(self, value: Any, number: Numbers) -> Any:
        return self.profile(value, number) ** 2
