"""Leading principal components, on which distances can only shrink."""

from typing import NamedTuple

import numpy as np

from dkernel.backend.cpu import machine
from dkernel.backend.cpu.panels import centred, lengths
from dkernel.backend.sharing import Share, fill_rows, serially

_SAMPLE = 1024
#: Rows that stay in the cache between their centring and their product.
_PIECE = 1024
_WIDTHS = (16, 32, 48, 64, 96, 128, 192)
#: Components are used if they hold this much of the squared distance between near neighbours.
_KEPT_SHARE = 0.72


class Projection(NamedTuple):
    centre: np.ndarray
    scale: float
    #: Features × components, in float32, with orthonormal columns.
    basis: np.ndarray

    def __call__(self, points: np.ndarray, share: Share = serially) -> np.ndarray:
        out = (self.basis.shape[1],), np.float32
        return fill_rows(share, self._project, points, out, work=self.basis.size)[0]

    def _project(self, points: np.ndarray, out: np.ndarray) -> None:
        for start in range(0, len(points), _PIECE):
            moved = centred(points[start : start + _PIECE], self.centre, self.scale, np.float32)[0]
            with np.errstate(over="ignore", invalid="ignore"):  # such queries are not filtered
                np.matmul(moved, self.basis, out=out[start : start + _PIECE])

    def queries(
        self, points: np.ndarray, gains: np.ndarray, bases: np.ndarray, share: Share = serially
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Projected queries, and bounds on squared distances that allow for the rounding.

        That moves a point by at most `blur` times its length, so a distance t from a query of
        length l becomes at most (1 + blur)t + 2·blur·l; and (a + b)² ≤ (1 + 1/512)a² + 513b².
        """
        features, components = self.basis.shape
        blur = (features + 4) * components**0.5 * 2.0**-24
        growth = (1 + 2 * blur) ** 2 * (1 + 1 / 512) * self.scale**2
        own = lengths(points, self.centre, share) * self.scale
        projected = self(points, share)
        bases = bases * growth + 513 * (2 * blur * np.minimum(own, 1e15)) ** 2 + 1e-60
        far = own >= 1e15  # too far out for float32
        projected[far] = 0
        bases[far] = np.inf
        return projected, gains * growth, bases


def find_projection(rows: np.ndarray, centre: np.ndarray, share: Share) -> Projection | None:
    """None unless few directions hold most of what sets neighbours apart."""
    count, features = rows.shape
    if features < 64 or count < 8 * _SAMPLE:
        return None
    if not 1e-100 < (radius := float(lengths(rows, centre, share).max())) < 1e100:
        return None
    sample = centred(rows[:: count // _SAMPLE], centre, 1 / radius, np.float32)[0]
    fitted = sample[::2]
    held_out = sample[1::2]
    widest = min(features, _WIDTHS[-1])
    span = np.eye(features) if widest == features else _leading_span(fitted, widest)
    inner = fitted @ span
    rotation = np.linalg.eigh(inner.T @ inner)[1]
    basis = (span @ rotation[:, ::-1]).astype(np.float32)
    squares = np.einsum("ij,ij->i", sample, sample)
    gaps = held_out - fitted[np.argmin(squares[::2] - 2 * held_out @ fitted.T, axis=1)]
    shares = np.cumsum(((gaps @ basis) ** 2).sum(axis=0)) / max((gaps**2).sum(), 1e-30)
    saving = 4 if machine.host().byte_products else 2  # components are too uneven for bytes
    for width in _WIDTHS:
        if (
            saving * width <= features
            and shares[width - 1] >= _KEPT_SHARE + 0.25 * (64 / features) ** 2
        ):
            return Projection(centre, 1 / radius, np.ascontiguousarray(basis[:, :width]))
    return None


def _leading_span(sample: np.ndarray, width: int) -> np.ndarray:
    """An orthonormal basis near the leading components, by one step of subspace iteration."""
    return np.linalg.qr((sample.T @ (sample @ sample[:width].T)).astype(np.float64))[0]
