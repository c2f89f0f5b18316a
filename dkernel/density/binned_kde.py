"""A KDE on a grid: linear binning of the rows on a lattice, then one convolution by FFT."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from dkernel.density.binning import bin_linearly
from dkernel.density.histogram import blocks_with_weights
from dkernel.density.kde import KDE, Windows
from dkernel.engine.passes import fold_rows

#: In radii, for each decay: where the window is cut off.
_CUTS = {0: 1, 1: 22, 2: 6}
#: A lattice is made finer than it has to be while it has fewer nodes than the first of these.
_CHEAP_NODES, _MOST_NODES = 1 << 16, 1 << 22


def _share(origin: np.ndarray, steps: np.ndarray, shape: tuple, blocks: Iterable) -> np.ndarray:
    masses = np.zeros(shape)
    for rows, weights in blocks_with_weights(blocks):
        bin_linearly(rows, weights, origin, steps, masses)
    return masses


def nodes_of(axes: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _stencil(windows: Windows, steps: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """The window at the nodes around its centre. It sums to 1."""
    offsets = nodes_of([np.arange(-half, half + 1) for half in halves]) * steps
    radius = windows.shape.radius(windows.bandwidths[0])
    points, r = windows.whitening.apply(offsets / radius, np.zeros(len(steps)))
    heights = windows.shape.heights(np.abs(points).max(axis=1) if windows.shape.cube else r)
    return (heights / heights.sum()).reshape(2 * halves + 1)


def _convolved(masses: np.ndarray, stencil: np.ndarray, wanted: list[slice]) -> np.ndarray:
    """The wanted nodes of the full convolution. Each axis is cut down as soon as it is done."""
    from scipy import fft

    # What wraps around lands only on the first half stencil, where no wanted node lies.
    pairs = zip(masses.shape, stencil.shape, strict=True)
    sizes = [fft.next_fast_len(max(count + span // 2, span), real=True) for count, span in pairs]

    def spectrum(values: np.ndarray) -> np.ndarray:
        return fft.fftn(fft.rfft(values, sizes[-1]), sizes[:-1], range(len(sizes) - 1))

    product = spectrum(masses)
    product *= spectrum(stencil)
    for axis, nodes in enumerate(wanted[:-1]):
        product = fft.ifft(product, axis=axis, overwrite_x=True)[(slice(None),) * axis + (nodes,)]
    return fft.irfft(product, sizes[-1])[..., wanted[-1]]


def binned_densities(kde: KDE, axes: Sequence[np.ndarray]) -> np.ndarray | None:
    """On even axes, for windows that are all alike. None if the lattice would be too large."""
    window = kde.windows.shape
    triangle = kde.windows.whitening.triangle
    counts = np.array([len(axis) for axis in axes])
    low, high = np.array([axis[[0, -1]] for axis in axes]).T
    spacing = (high - low) / (counts - 1)
    reach = np.linalg.norm(triangle, 1 if window.cube else 2, axis=1) * window.radius(kde.bandwidth)
    cut = _CUTS[window.decay] * reach
    # The window's deviation along each axis, with the other coordinates held still.
    narrowest = kde.bandwidth * window.deviation(len(axes))
    narrowest /= np.linalg.norm(np.linalg.inv(triangle), axis=0)
    least, greatest = kde.sample.extent
    below = np.clip(low - least, 0, cut)
    above = np.clip(greatest - high, 0, cut)
    for fineness in (32, 16, 8, 4, 2) if window.decay == 2 else (32, 16, 8, 4):
        splits = np.ceil(spacing * fineness / narrowest)
        nodes = np.prod((high - low + below + above + 2 * cut) / spacing * splits)
        if nodes <= _CHEAP_NODES:
            break
    if not nodes <= min(max(_MOST_NODES, 4 * counts.prod()), 2**30):
        return None
    steps = spacing / splits
    splits = splits.astype(int)
    halves = np.ceil(cut / steps).astype(int)
    # The spare nodes keep what piles up at the lattice's ends out of the stencil's reach.
    before, after = (np.ceil(each / steps).astype(int) + 2 for each in (below, above))
    length = (counts - 1) * splits + 1
    share = partial(_share, low - before * steps, steps, tuple((before + length + after).tolist()))
    masses = fold_rows("bin-linearly", share, *kde.sample.inputs, work=8 << len(axes))
    firsts = before + halves
    wanted = [slice(*each) for each in zip(firsts, firsts + length, splits, strict=True)]
    shares = _convolved(masses, _stencil(kde.windows, steps, halves), wanted)
    return np.maximum(shares, 0) / (kde.sample.mass.total * steps.prod())
