"""The speed of Nyström features against scikit-learn's, and the memory of large approximations."""

import tempfile

import numpy as np
from scipy.stats import gmean

import dkernel as dk
from benchmarks.cases.lowrank_accuracy import REAL, accelerated_pivots, matrix, remembered
from benchmarks.harness import (
    Figure,
    case,
    duration,
    in_fresh_process,
    normal,
    normal_store,
    race,
    real,
    standardised,
    timed,
)
from dkernel.lowrank.error_estimate import estimate
from dkernel.lowrank.factor import ColumnFactor
from dkernel.lowrank.features import FeatureMap


def scikit_learn(gamma, count):
    from sklearn.kernel_approximation import Nystroem

    return Nystroem(gamma=gamma, n_components=count, random_state=0)


def race_features(name, x, gamma, count, method, target):
    from sklearn.metrics.pairwise import rbf_kernel

    some = slice(0, len(x), max(1, len(x) // 2000))

    def as_accurate(*factors):
        exact = rbf_kernel(x[some], gamma=gamma)
        ours, theirs = (np.linalg.norm(exact - each @ each.T) for each in factors)
        return ours < slack * theirs

    # Real data has outliers, which leave the error of a uniform draw more to chance.
    slack = 3 if name.startswith("`") else 1.15
    ours = dk.Nystroem(gamma=gamma, n_components=count, method=method)
    return race(
        f"`Nystroem.fit_transform`, {method}, {name} {x.dtype}, c = {count:,}",
        lambda: ours.fit_transform(x)[some].copy(),
        {"scikit-learn": lambda: scikit_learn(gamma, count).fit_transform(x)[some].copy()},
        target,
        as_accurate,
    )


def features(rows, count, dtype, method, target):
    return race_features(f"{rows:,} × 32", normal(rows, 32, dtype), 1 / 64, count, method, target)


def repeated_landmarks(name):
    """Among 1,000 uniform landmarks of these sets, some coincide or nearly so."""
    x, W = matrix(name)
    return race_features(f"`{name}`", x, W.gamma, 1000, "uniform", 2.5)


for name in ("letter", "shuttle", "skin"):
    case(f"lowrank/repeats-{name}", name)(repeated_landmarks)
for dtype in ("float32", "float64"):
    for method, target in {"uniform": 2.5, "adaptive": 1}.items():
        case(f"lowrank/features-{method}-{dtype}", 200_000, 1000, dtype, method, target)(features)
case("lowrank/features-small", 1000, 100, "float64", "uniform", 1)(features)

#: Where scikit-learn is stopped. It would be charged more if it were let go further.
MOST = 3200


@remembered
def uniform_error(name, gamma, count):
    """The error of the columns that scikit-learn picks with seed 0."""
    W = matrix(name)[1]
    landmarks = W.subset(np.random.RandomState(0).permutation(W.shape[0])[:count])
    return estimate(W, ColumnFactor(W, landmarks, FeatureMap.of_core(W, landmarks)), None, 0).value


@remembered
def pivots_error(name, gamma, count):
    """The same for randomly pivoted Cholesky, whose draws dkernel's own has too."""
    return dk.approximate(matrix(name)[1], count, method="rpcholesky").estimate_error().value


def columns_needed(name, error, error_of):
    """Interpolated between the doublings on either side."""
    gamma, count = matrix(name)[1].gamma, 800
    while (below := error_of(name, gamma, count)) > error:
        if count == MOST:
            return MOST
        count *= 2
    above = error_of(name, gamma, count // 2)
    return int(count * 0.5 ** (np.log(error / below) / np.log(above / below)))


def speed_at_equal_error(name):
    x, W = matrix(name)
    ours = dk.Nystroem(gamma=W.gamma, n_components=400)
    seconds = min(timed(lambda: ours.fit_transform(x))[0] for _ in range(3))
    error = dk.approximate(W, 400).estimate_error().value
    pivots = columns_needed(name, error, pivots_error)
    pivoting = min(timed(lambda: accelerated_pivots(x, W.gamma, pivots, 0))[0] for _ in range(2))
    count = columns_needed(name, error, uniform_error)
    part, times = x[: 10_000 if count > 2000 else None], []
    for _ in range(1 if count > 2000 else 2):
        fitting, theirs = timed(lambda: scikit_learn(W.gamma, count).fit(x))
        times.append(fitting + timed(lambda m=theirs: m.transform(part))[0] * len(x) / len(part))
    return [
        (theirs / seconds, f"{name} {duration(seconds)} against {duration(theirs)} (c = {c:,})")
        for theirs, c in ((min(times), count), (pivoting, pivots))
    ]


@case("lowrank/time-to-error")
def time_to_error():
    peers = {
        "scikit-learn, whose `transform` is scaled from 10,000 rows above c = 2,000": 10,
        "accelerated RPCholesky in NumPy": 2,
    }
    by_peer = zip(*map(speed_at_equal_error, REAL), strict=True)
    figures = []
    for (peer, target), races in zip(peers.items(), by_peer, strict=True):
        ratios, details = zip(*races, strict=True)
        work = f"Time to the default's error at c = 400 (geometric mean), against {peer}"
        figures.append(Figure(work, gmean(ratios), target, detail="; ".join(details)))
    return figures


def residual_trace(factor):
    return len(factor) - np.einsum("ij,ij->", factor, factor)


def race_pivots(name):
    x, W = matrix(name)
    ours = dk.Nystroem(gamma=W.gamma, n_components=450, method="rpcholesky")
    return race(
        f"`Nystroem.fit_transform`, rpcholesky, `{name}` float64, c = 450",
        lambda: ours.fit_transform(x),
        {"accelerated RPCholesky in NumPy": lambda: accelerated_pivots(x, W.gamma, 450, 0)},
        2,
        lambda ours, theirs: residual_trace(ours) < 1.3 * residual_trace(theirs),
    )


for name in REAL:
    case(f"lowrank/pivots-{name}", name)(race_pivots)


def _save_factor(points, path):
    A = dk.approximate(dk.KernelMatrix(points), 500)
    dk.to_zarr(A.factor, path)
    return A.rank


def _scale_run(rows):
    with tempfile.TemporaryDirectory() as folder:
        points = normal_store(f"{folder}/X.zarr", rows, 32)
        peak, seconds, rank = in_fresh_process(_save_factor, points, f"{folder}/F.zarr")
    assert rank == 500
    return peak, seconds


@case("lowrank/ten-million")
def ten_million():
    (_, small), (peak, large) = _scale_run(10**6), _scale_run(10**7)
    work = "10 million × 32 float32 from zarr, c = 500, factor written to zarr"
    times = f"{duration(large)} and {duration(small)}"
    return [
        Figure(f"{work}: peak memory", peak, 1.5, "GB", True),
        Figure(f"{work}: time over that of 1 million", large / small, 12, "×", True, times),
    ]


def _ikbla(points, path):
    A = dk.approximate(dk.KernelMatrix(points), 500, method="ikbla")
    A.to_zarr(path)
    return A.estimate_error().value


@case("lowrank/ikbla-skin")
def ikbla_on_skin():
    with tempfile.TemporaryDirectory() as folder:
        dk.to_zarr(standardised(real("skin")[0]), f"{folder}/X.zarr")
        peak, seconds, error = in_fresh_process(_ikbla, f"{folder}/X.zarr", f"{folder}/A.zarr")
    work = "IKBLA, c = 500, on `skin` from zarr (a 480 GB matrix): peak memory"
    return Figure(work, peak, 1, "GB", True, f"{duration(seconds)}; error {error:.2g}")


def _write_and_approximate(folder):
    W = dk.KernelMatrix(normal(39_000, 16)).to_zarr(f"{folder}/W.zarr")
    for method in ("ikbla", "adaptive"):
        A = dk.approximate(W, 200, method=method)
        A.to_zarr(f"{folder}/{method}.zarr")
    return A.estimate_error().value


@case("lowrank/stored")
def stored_matrix():
    with tempfile.TemporaryDirectory() as folder:
        peak, seconds, error = in_fresh_process(_write_and_approximate, folder)
    work = "A 6 GB stored matrix, written, then approximated by IKBLA and the default: peak memory"
    return Figure(work, peak, 1, "GB", True, f"{duration(seconds)}; error {error:.2g} at c = 200")
