"""The default method's error against its peers', and the error estimate against exact errors.

Every set is standardised, with the median γ. Exact errors take minutes in all, so they are kept in
the user's cache folder, under a hash of the points and the factor.
"""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import joblib
import numpy as np
import platformdirs
from scipy.stats import gmean

import dkernel as dk
from benchmarks.harness import Figure, case, data_folder, real, standardised
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.compare import best_errors
from dkernel.lowrank.error_estimate import estimate
from dkernel.lowrank.factor import ColumnFactor

UCI = ["sonar", "haberman", "liver", "libras", "pima", "cmc", "segment", "waveform"]
REAL = ["letter", "magic", "california_housing", "shuttle", "skin"]
SEEDS = range(5)
remembered = joblib.Memory(platformdirs.user_cache_path("dkernel") / "benchmarks", verbose=0).cache


@cache
def matrix(name):
    """(points, their matrix)."""
    path = data_folder() / "uci" / f"{name}.csv"
    x = real(name)[0] if name in REAL else np.genfromtxt(path, delimiter=",", skip_header=1)[:, :-1]
    return standardised(x), dk.KernelMatrix(standardised(x))


def accelerated_pivots(x, gamma, count, seed, batch=100):
    """The factor of accelerated randomly pivoted Cholesky, as arXiv 2410.03969 describes it."""
    from sklearn.metrics.pairwise import rbf_kernel

    rng, room, residual = np.random.default_rng(seed), np.empty((count, len(x))), np.ones(len(x))
    factor = room[:0].T
    while factor.shape[1] < count:
        drawn = rng.choice(len(x), batch, p=residual / residual.sum())
        block = rbf_kernel(x[drawn], gamma=gamma) - factor[drawn] @ factor[drawn].T
        hurdles, lower, accepted = rng.random(batch) * block.diagonal(), np.zeros_like(block), []
        for at in range(batch):
            if block[at, at] > hurdles[at] and factor.shape[1] + len(accepted) < count:
                lower[:, at] = block[at] / np.sqrt(block[at, at])
                block -= np.outer(lower[:, at], lower[:, at])
                accepted.append(at)
        pivots = drawn[accepted]
        rows = rbf_kernel(x[pivots], x, gamma=gamma)
        rows -= factor[pivots] @ factor.T
        new = room[factor.shape[1] : factor.shape[1] + len(pivots)]
        np.matmul(np.linalg.inv(lower[np.ix_(accepted, accepted)]), rows, out=new)
        factor = room[: factor.shape[1] + len(pivots)].T
        residual = np.maximum(residual - np.einsum("ij,ij->j", new, new), 0)
    return factor


@cache
def distinct(name):
    return np.unique(matrix(name)[0], axis=0, return_index=True, return_counts=True)


@remembered
def weighted_error(x, counts, kernel, factor, dtype):
    factor, counts = factor.astype(dtype), counts.astype(dtype)

    def strip(start):
        rows, sums = slice(start, start + 512), np.zeros(2)
        columns = kernel.against(x[rows], dtype)
        for first in range(start, len(x), 512):
            others = slice(first, first + 512)
            cell, residual = columns(x[others]), factor[others] @ factor[rows].T
            residual -= cell
            parts = [
                counts[others] @ np.square(each, each) @ counts[rows] for each in (residual, cell)
            ]
            sums += np.multiply(parts, 1 if first == start else 2)
        return sums

    with one_blas_thread(), ThreadPoolExecutor(joblib.cpu_count()) as threads:
        residual, whole = sum(threads.map(strip, range(0, len(x), 512)))
    return float(np.sqrt(residual / whole))


def exact_error(name, factor):
    """Over the distinct rows with their counts; in float32 if the error is far above its noise."""
    x, first, counts = distinct(name)
    coarse = name in REAL and 1 - np.vdot(factor, factor) / len(factor) > 5e-5
    dtype = np.dtype(np.float32 if coarse else np.float64)
    return weighted_error(x, counts, matrix(name)[1].kernel, factor[first], dtype)


def usual_count(name):
    return 200 if name in REAL else 50


@remembered
def peer_errors(name, gamma, seed):
    from sklearn.kernel_approximation import Nystroem

    x, count = matrix(name)[0], usual_count(name)
    uniform = Nystroem(gamma=gamma, n_components=count, random_state=seed).fit_transform(x)
    return exact_error(name, accelerated_pivots(x, gamma, count, seed)), exact_error(name, uniform)


def three_errors(name, seed):
    W = matrix(name)[1]
    ours = exact_error(name, dk.approximate(W, usual_count(name), random_state=seed).factor)
    return ours, *peer_errors(name, W.gamma, seed)


@case("lowrank/error")
def error_at_equal_columns():
    pivoted, uniform = {}, {}
    for name in UCI + REAL:
        ours, *peers = np.median([three_errors(name, seed) for seed in SEEDS], axis=0)
        pivoted[name], uniform[name] = np.divide(peers, ours)
    least = min(*pivoted.values(), *uniform.values())
    del uniform["skin"]
    work = "Error at equal columns, below"
    return [
        *(
            Figure(f"{work} {peer}", gmean(list(ratios.values())), target, detail=listed(ratios))
            for peer, ratios, target in [
                ("random pivots' (geometric mean of 13 sets)", pivoted, 1.4),
                ("scikit-learn's (the same without `skin`)", uniform, 2.3),
            ]
        ),
        Figure(f"{work} either peer's on the worst set", least, 1),
    ]


def listed(ratios):
    return ", ".join(f"{name} {ratio:.3g}" for name, ratio in ratios.items())


@case("lowrank/rank")
def rank_alone():
    worst = {}
    for name in UCI:
        W = matrix(name)[1]
        best = best_errors(W)
        worst[name] = max(
            exact_error(name, dk.approximate(W, rank=rank).factor) / best[rank]
            for rank in (1, 5, 20, 50, 100)
        )
    work = "`rank` alone, 1 to 100: error over the best possible, at worst"
    return Figure(work, max(worst.values()), 1.2, at_most=True, detail=listed(worst))


def tolerance_run(name, tol, seed):
    """(whether it is met, the columns over those needed), or None at the cap.

    The number needed is interpolated between the exact errors of two counts.
    """
    W = matrix(name)[1]
    with warnings.catch_warnings(action="ignore", category=dk.AccuracyWarning):
        A = dk.approximate(W, tol=tol, random_state=seed)
    if A.n_columns >= 2000:
        return None
    fewer = dk.approximate(W, int(A.n_columns / 1.3), random_state=seed)
    errors = [exact_error(name, each.factor) for each in (A, fewer)]
    slope = np.log(A.n_columns / fewer.n_columns) / np.log(errors[1] / errors[0])
    needed = np.ceil(fewer.n_columns * (errors[1] / tol) ** abs(slope))
    return errors[0] <= tol, A.n_columns / needed


def tolerance(label, names, seeds):
    settings = itertools.product(names, (1e-1, 1e-2, 1e-3, 1e-4), seeds)
    met, ratios = zip(*filter(None, itertools.starmap(tolerance_run, settings)), strict=True)
    work, median = f"`tol` from 1e-1 to 1e-4, {label}", f"median {np.median(ratios):.3g}"
    return [
        Figure(
            f"{work}: met", 100 * np.mean(met), 95, "%", detail=f"{len(met)} runs under the cap"
        ),
        Figure(f"{work}: columns over those needed, at worst", max(ratios), 1.3, "×", True, median),
    ]


case("lowrank/tol-uci", "`uci/` sets", UCI, range(2))(tolerance)
case("lowrank/tol-real", "`real/` sets", REAL, range(1))(tolerance)


@case("lowrank/estimate")
def coverage():
    """On the sets that are too large for the estimate to be exact."""
    covered, widths = [], []
    for name in UCI[-2:] + REAL:
        W = matrix(name)[1]
        for method, seed in [("adaptive", 0), ("adaptive", 1), ("uniform", 0)]:
            A = dk.approximate(W, usual_count(name), method=method, random_state=seed)
            truth = exact_error(name, A.factor)
            for draw in range(30 if name in UCI else 5):
                found = estimate(W, ColumnFactor(W, W.subset(A.indices), A.features), None, draw)
                covered.append((name, found.low <= truth <= found.high))
                widths.append(found.high / found.low)
    shares = {
        name: 100 * np.mean([hit for at, hit in covered if at == name]) for name in dict(covered)
    }
    work = "`estimate_error`"
    return [
        Figure(
            f"{work}: covers the truth", np.mean([*shares.values()]), 90, "%", detail=listed(shares)
        ),
        Figure(
            f"{work}: `high` / `low`, at worst", max(widths), 1.2, "", True, f"{len(widths)} runs"
        ),
    ]
