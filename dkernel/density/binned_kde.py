"""A KDE on a grid: linear binning of the rows on a lattice, then one convolution by FFT."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from dkernel.density.binning import bin_linearly
from dkernel.density.cells import Extent, completed
from dkernel.density.histogram import blocks_with_weights
from dkernel.density.kde import KDE
from dkernel.engine import limits
from dkernel.engine.passes import fold_rows
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows
from dkernel.errors import InputError

#: In radii, for each decay: how far the default range reaches past the samples, and where the
#: window is cut off.
_MARGINS, _CUTS = {0: 1, 1: 14, 2: 4.5}, {0: 1, 1: 22, 2: 6}
#: A lattice is made finer than it has to be while it has fewer nodes than the first of these.
_CHEAP_NODES, _MOST_NODES = 1 << 16, 1 << 22


def _share(origin: np.ndarray, steps: np.ndarray, shape: tuple, blocks: Iterable) -> np.ndarray:
    masses = np.zeros(shape)
    for rows, weights in blocks_with_weights(blocks):
        bin_linearly(rows, weights, origin, steps, masses)
    return masses


def _nodes(axes: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _stencil(estimate: KDE, steps: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """The window at the nodes around its centre. It sums to 1."""
    offsets = _nodes([np.arange(-half, half + 1) for half in halves]) * steps
    radius = estimate.window.radius(estimate.bandwidth)
    points, r = estimate.whitening.apply(offsets / radius, np.zeros(len(steps)))
    heights = estimate.window.heights(np.abs(points).max(axis=1) if estimate.window.cube else r)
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


def grid(estimate: KDE, shape: Sequence[int], ends: Extent) -> tuple[list[np.ndarray], np.ndarray]:
    """The axes and the densities. Where `ends` are NaN, the grid covers nearly all the mass."""
    sample, window, counts = estimate.sample, estimate.window, np.array(shape)
    limits.require_memory(64 * math.prod(shape), "The grid", "Ask for a smaller shape.")
    if abs(estimate.log_peaks[0]) > math.log(1e280):
        raise InputError(
            "Densities at this scale leave float64's range. Scale the features, or take their "
            "logs from score_samples."
        )
    triangle = estimate.whitening.triangle
    reach = np.linalg.norm(triangle, 1 if window.cube else 2, axis=1)
    reach *= window.radius(estimate.bandwidth)
    (least, greatest), margin = sample.extent, _MARGINS[window.decay] * reach
    # A bounded window's edge falls between nodes, so its whole mass needs a little more room.
    margin = margin + (not window.decay) * (greatest - least + 2 * margin) / counts
    low, high = completed(ends, (least - margin, greatest + margin))
    if not (low < high).all():
        raise InputError("The window is too narrow for float64 at X's offset. Give a range.")
    axes = [np.linspace(*each) for each in zip(low, high, shape, strict=True)]
    spacing, cut = (high - low) / (counts - 1), _CUTS[window.decay] * reach
    # The window's deviation along each axis, with the other coordinates held still.
    narrowest = estimate.bandwidth * window.deviation(len(shape))
    narrowest /= np.linalg.norm(np.linalg.inv(triangle), axis=0)
    below, above = np.clip(low - least, 0, cut), np.clip(greatest - high, 0, cut)
    for fineness in (32, 16, 8, 4, 2)[: 5 if window.decay == 2 else 4]:
        splits = np.ceil(spacing * fineness / narrowest)
        nodes = np.prod((high - low + below + above + 2 * cut) / spacing * splits)
        if nodes <= _CHEAP_NODES:
            break
    if not nodes <= min(max(_MOST_NODES, 4 * math.prod(shape)), 2**30):
        logs = collect("density-grid", estimate.log_densities(ArrayRows(_nodes(axes))))[0]
        return axes, np.exp(logs).reshape(shape)
    steps, splits = spacing / splits, splits.astype(int)
    halves = np.ceil(cut / steps).astype(int)
    # The spare nodes keep what piles up at the lattice's ends out of the stencil's reach.
    before, after = (np.ceil(each / steps).astype(int) + 2 for each in (below, above))
    length = (counts - 1) * splits + 1
    share = partial(_share, low - before * steps, steps, tuple((before + length + after).tolist()))
    masses = fold_rows("share-out", share, *sample.inputs, work=8 << len(shape))
    firsts = before + halves
    wanted = [slice(*each) for each in zip(firsts, firsts + length, splits, strict=True)]
    shares = _convolved(masses, _stencil(estimate, steps, halves), wanted)
    return axes, np.maximum(shares, 0) / (sample.mass.total * steps.prod())
