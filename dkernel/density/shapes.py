"""The windows: for each, its shape, its volume, its variance and how to draw from it."""

import math
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

from dkernel.backend.windows import WindowShape, arch, cone, parabola

Size = TypeVar("Size", float, np.ndarray)


def log_ball(features: int) -> float:
    """The log of the unit ball's volume."""
    return features / 2 * math.log(math.pi) - math.lgamma(features / 2 + 1)


@cache
def _arch_moment(power: float) -> float:
    """The mean of cos(πr/2) over a ball of that many dimensions, by its series in 1 − r."""
    term = math.pi / 2 / (power + 1)
    total = 0.0
    for k in range(1, 30, 2):
        total += term
        term *= -((math.pi / 2) ** 2) / ((power + k + 1) * (power + k + 2))
    return total


@dataclass(frozen=True)
class Window(WindowShape):
    def radius(self, bandwidth: Size) -> Size:
        """A box's bandwidth is its edge."""
        return bandwidth / 2 if self.cube else bandwidth

    def heights(self, r: np.ndarray) -> np.ndarray:
        if self.decay:
            return np.exp(-(r**self.decay) / self.decay)
        t = np.minimum(r, 1) ** 2
        return self.shape(t, 1 - t) if self.shape else np.where(r <= 1, 1.0, 0.0)

    def log_heights(self, r: np.ndarray) -> np.ndarray:
        if self.decay:
            return -(r**self.decay) / self.decay
        with np.errstate(divide="ignore"):
            return np.log(self.heights(r))

    def share_within(self, r: np.ndarray) -> np.ndarray:
        """The share of the window's mass within r of its centre, in the plane."""
        if self.decay == 2:
            return -np.expm1(-(r**2) / 2)
        if self.decay:
            from scipy.special import gammainc

            return gammainc(2, r)
        r = np.minimum(r, 1)
        if self.shape is arch:
            angle = r * (math.pi / 2)
            return (angle * np.sin(angle) - 2 * np.sin(angle / 2) ** 2) / (math.pi / 2 - 1)
        if self.flat:
            return r**2
        power = 2 if self.shape is parabola else 1  # the height is 1 − rᵖ
        return r**2 * (1 + (1 - r**power) * 2 / power)

    def _log_moment(self, d: float) -> float:
        """log ∫ height(r) d(rᵈ)."""
        if self.decay:
            return d / self.decay * math.log(self.decay) + math.lgamma(d / self.decay + 1)
        means = {None: 1, parabola: 2 / (d + 2), cone: 1 / (d + 1)}
        return math.log(_arch_moment(d) if self.shape is arch else means[self.shape])

    def log_volume(self, features: int, bandwidth: float) -> float:
        """The log of the integral of the window, whose peak is 1."""
        unit = 0 if self.cube else log_ball(features) + self._log_moment(features)
        return unit + features * math.log(bandwidth)

    def deviation(self, features: int) -> float:
        """The standard deviation of each coordinate, at a bandwidth of 1."""
        if self.cube:
            return 12**-0.5
        ratio = math.exp(self._log_moment(features + 2) - self._log_moment(features))
        return math.sqrt(ratio / (features + 2))

    def draw(self, rng: np.random.Generator, count: int, features: int) -> np.ndarray:
        """Points whose density is the window, at a bandwidth of 1."""
        if self.cube:
            return rng.uniform(-0.5, 0.5, (count, features))
        points = rng.standard_normal((count, features))
        lengths = np.linalg.norm(points, axis=1)
        return points * (self._radii(rng, count, features) / lengths)[:, None]

    def _radii(self, rng: np.random.Generator, count: int, features: int) -> np.ndarray:
        """From the density rᵈ⁻¹ × height(r)."""
        if self.decay:
            return (self.decay * rng.gamma(features / self.decay, size=count)) ** (1 / self.decay)
        if self.flat:
            return rng.beta(features, 1, count)
        radii = np.empty(0)
        while (
            len(radii) < count
        ):  # rejection sampling: every shape lies between the cone and twice it
            drawn = rng.beta(features, 2, count)
            kept = rng.random(count) * 2 * (1 - drawn) < self.heights(drawn)
            radii = np.concatenate([radii, drawn[kept]])
        return radii[:count]


WINDOWS = {
    "gaussian": Window(decay=2),
    "box": Window(cube=True),
    "tophat": Window(),
    "epanechnikov": Window(shape=parabola),
    "exponential": Window(decay=1),
    "linear": Window(shape=cone),
    "cosine": Window(shape=arch),
}
