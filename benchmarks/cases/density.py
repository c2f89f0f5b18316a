"""Densities, against pykeops, SciPy, scikit-learn, KDEpy and NumPy. Fitting is timed too."""

import math
import os
import tempfile
from functools import partial

import numpy as np

import dkernel as dk
from benchmarks.harness import (
    Figure,
    case,
    duration,
    in_fresh_process,
    normal,
    normal_store,
    on_all_cores,
    race,
    real,
    standardised,
    timed,
)

ROWS, QUERIES = 100_000, 10_000


def close(tolerance):
    return lambda ours, theirs: np.allclose(ours[: len(theirs)], theirs, tolerance, tolerance)


def keops(x, queries, kernel, width):
    """Log densities from a plain sum, which is faster than its log-sum-exp."""
    from pykeops.numpy import LazyTensor

    d, gaps = x.shape[1], LazyTensor(queries[:, None] / width) - LazyTensor(x[None] / width)
    if kernel == "gaussian":
        heights, volume = (gaps.sqnorm2() * -0.5).exp(), (2 * math.pi) ** (d / 2)
    elif kernel == "box":
        heights, volume = (0.5 - gaps.abs().max(-1)).step(), 1
    else:
        heights = (1 - gaps.sqnorm2()).relu()
        volume = math.pi ** (d / 2) / math.gamma(d / 2 + 1) * 2 / (d + 2)
    with np.errstate(divide="ignore"):
        return np.log(heights.sum(1)[:, 0].astype(float) / (len(x) * volume * width**d))


def scipy_gaussian(x, queries, width):
    from scipy.stats import gaussian_kde

    return np.log(gaussian_kde(x.T, width)(queries.T))


def scipy_box(x, queries, width):
    from scipy.spatial import cKDTree

    tree = cKDTree(x, balanced_tree=False, compact_nodes=False)
    counts = tree.query_ball_point(queries, width / 2, p=np.inf, return_length=True, workers=-1)
    with np.errstate(divide="ignore"):
        return np.log(counts / (len(x) * width ** x.shape[1]))


def windows(kernel, features, dtype, target):
    from sklearn.neighbors import KernelDensity

    x, queries = normal(ROWS, features, dtype), normal(QUERIES, features, dtype, seed=1)
    width = dk.KernelDensity(kernel=kernel, bandwidth="scott").fit(x).bandwidth_
    peers = {"pykeops": partial(keops, x, queries[:500], kernel, width)}
    scale = {"pykeops": QUERIES / 500}
    if kernel == "box":
        peers["SciPy"] = partial(scipy_box, x, queries, width)
    elif features <= 10:  # with more, both are many times slower than pykeops
        # Its tree is built off the clock, so that only what grows with the queries is scaled.
        promised = 1e-4 if dtype == "float32" else 1e-9
        theirs = KernelDensity(kernel=kernel, bandwidth=width, rtol=promised).fit(x)
        peers["scikit-learn"] = partial(theirs.score_samples, queries[:50])
        scale["scikit-learn"] = QUERIES / 50 / os.cpu_count()  # as if it had all the cores
        if kernel == "gaussian":
            peers["SciPy"], scale["SciPy"] = partial(scipy_gaussian, x, queries[:100], width), 100
    if kernel == "gaussian":
        peers["NumPy"], scale["NumPy"] = (
            partial(blocked_gaussian, x, queries[:1024], width),
            QUERIES / 1024,
        )
    peers["pykeops"]()  # compiles
    return race(
        f"Exact {kernel} density, 100,000 × {features}, 10,000 queries, {dtype}",
        lambda: dk.KernelDensity(kernel=kernel, bandwidth=width).fit(x).score_samples(queries),
        peers,
        target,
        close(2e-3 if dtype == "float32" else 1e-8),
        scale,
    )


for dtype, target in {"float32": 15, "float64": 6}.items():
    for features in (1, 2, 10, 64):
        arguments = "gaussian", features, dtype, target if features < 64 else 3
        case(f"density/gaussian-{dtype}-{features}", *arguments)(windows)
    for kernel in ("box", "epanechnikov"):
        for features in (2, 10):
            case(f"density/{kernel}-{dtype}-{features}", kernel, features, dtype, 3)(windows)


@case("density/million")
def million():
    from sklearn.neighbors import KernelDensity

    x = normal(1_000_000, 2, np.float64)
    theirs = KernelDensity(bandwidth="scott", rtol=1e-3).fit(x)
    model = dk.KernelDensity(bandwidth="scott", covariance="identity", rtol=1e-3)
    return race(
        "A million 2-feature rows scored on themselves, Scott's rule, `rtol=1e-3`",
        lambda: model.fit(x).score_samples(x),
        {"scikit-learn": lambda: theirs.score_samples(x[:200])},
        500,
        close(2e-3),
        scale={"scikit-learn": len(x) / 200 / os.cpu_count()},
    )


@case("density/grid-1", 1, 1024, 2)
@case("density/grid-2", 2, 256, 10)
def grid(features, nodes, target):
    from KDEpy import FFTKDE

    x = normal(1_000_000, features, np.float64)
    width = len(x) ** (-1 / (features + 4))

    def same(ours, theirs):
        points, densities = theirs
        exact = dk.KernelDensity(bandwidth=width).fit(x)
        nodes = np.stack(np.meshgrid(*ours[0], indexing="ij"), axis=-1).reshape(-1, features)
        errors = (
            np.abs(np.exp(exact.score_samples(at.reshape(-1, features)[::7])) - values.ravel()[::7])
            for at, values in ((nodes, ours[1]), (points, densities))
        )
        return next(errors).max() <= 1.1 * next(errors).max()

    return race(
        f"Density of a million rows on a grid of {' × '.join([str(nodes)] * features)}",
        lambda: dk.KernelDensity(bandwidth=width).fit(x).grid(nodes),
        {"KDEpy": lambda: FFTKDE(bw=width).fit(x).evaluate(nodes)},
        target,
        same,
    )


@case("density/histogram")
def histogram():
    x = normal(10_000_000, 3, np.float64)

    def same(model, theirs):
        densities, edges = theirs
        cells = tuple(
            np.searchsorted(at, column) - 1 for at, column in zip(edges, x[:1000].T, strict=True)
        )
        return np.allclose(np.exp(model.score_samples(x[:1000])), densities[cells])

    return race(
        "Histogram of 10 million × 3, 32 bins each",
        lambda: dk.HistogramDensity(32).fit(x),
        {"NumPy": lambda: np.histogramdd(x, 32, density=True)},
        8,
        same,
    )


@case("density/cv")
def cv():
    """The peer tries 20 bandwidths in 5 folds, each scoring a fifth of the rows on the rest."""
    from sklearn.neighbors import KernelDensity

    x = np.random.default_rng(0).permutation(standardised(real("magic")[0]))
    held, rest, part = x[: len(x) // 5], x[len(x) // 5 :], 40
    models = [KernelDensity(bandwidth=each).fit(rest) for each in np.geomspace(0.05, 2, 20)]
    return race(
        'Bandwidth by "cv" on `magic`, from a sample, against an exact five-fold search of 20',
        lambda: dk.KernelDensity().fit(x),
        {"scikit-learn": lambda: max(model.score(held[:part]) for model in models)},
        100,
        lambda ours, best: ours.score_samples()[:part].sum() > best - 0.1 * part,
        scale={"scikit-learn": len(x) / part / 2},
    )


@case("density/default")
def default():
    x = np.random.default_rng(0).standard_t(4, (1_000_000, 2))

    def seconds(rows, **options):
        model = dk.KernelDensity(rtol=1e-3, **options)
        return min(timed(lambda: model.fit(rows).score_samples(rows))[0] for _ in range(2))

    work = "Default fit and scoring of a million × 2 (Student's t), `rtol=1e-3`: time over"
    small, ours = seconds(x[:100_000]), seconds(x)
    others = {
        "a fixed window's by Scott's rule": (seconds(x, bandwidth="scott"), 3),
        'a fixed window\'s by "cv"': (seconds(x, adaptive=0), 3),
        "that of 100,000 rows": (small, 15),
    }
    return [
        Figure(
            f"{work} {name}",
            ours / theirs,
            target,
            "×",
            True,
            f"{duration(ours)}; {duration(theirs)}",
        )
        for name, (theirs, target) in others.items()
    ]


def blocked_gaussian(x, queries, width, side=512):
    """A product and `exp`, in blocks that fit the cache, on all cores."""
    left, right = queries / width, x / width
    left = np.column_stack([left, (left**2).sum(axis=1) / -2, np.ones_like(left[:, 0])])
    right = np.column_stack([right, np.ones_like(right[:, 0]), (right**2).sum(axis=1) / -2])
    ones = np.ones(side, x.dtype)

    def sums(top):
        totals = 0
        for first in range(0, len(right), side):
            block = left[top : top + side // 2] @ right[first : first + side].T
            totals += (np.exp(block, out=block) @ ones[: block.shape[1]]).astype(float)
        return totals

    totals = np.concatenate(on_all_cores(sums, range(0, len(left), side // 2)))
    return np.log(totals / (len(x) * (2 * np.pi * width**2) ** (x.shape[1] / 2)))


@case("density/real-california_housing", "california_housing")
@case("density/real-magic", "magic")
def real_rows(name):
    x = np.random.default_rng(0).permutation(standardised(real(name)[0][:, :7]))
    width = len(x) ** (-1 / 11)
    peers = {
        "pykeops": partial(keops, x, x[:4000], "gaussian", width),
        "NumPy": partial(blocked_gaussian, x, x[:4000], width),
    }
    return race(
        f"Exact gaussian density of `{name}` on itself, 7 features, float64",
        lambda: dk.KernelDensity(bandwidth=width).fit(x).score_samples(x),
        peers,
        8,
        close(1e-8),
        dict.fromkeys(peers, len(x) / 4000),
    )


def balls(features, k):
    from pykdtree.kdtree import KDTree
    from scipy.spatial import cKDTree

    x, queries = normal(ROWS, features, np.float64), normal(4000, features, np.float64, seed=1)
    return race(
        f"`KNeighborsDensity`, 100,000 × {features}, 4,000 queries, k = {k:,}",
        lambda: dk.KNeighborsDensity(k).fit(x).score_samples(queries),
        {
            "pykdtree": lambda: KDTree(x).query(queries, k)[0][:, -1],
            "SciPy": lambda: cKDTree(x, balanced_tree=False).query(queries, [k], workers=-1)[0][
                :, 0
            ],
        },
        2,
        lambda logs, radii: np.ptp(logs + features * np.log(radii)) < 1e-9,
    )


for features in (2, 6):
    for k in (10, 192, 256, 1000):
        case(f"density/knn-{features}-{k}", features, k)(balls)


@case("density/tiny")
def tiny():
    from scipy.stats import gaussian_kde
    from sklearn.neighbors import KernelDensity

    x, rounds = normal(150, 4, np.float64), range(100)
    ours, theirs = dk.KernelDensity(bandwidth=0.5), KernelDensity(bandwidth=0.5)
    scott = dk.KernelDensity(bandwidth="scott")
    return [
        race(
            f"Density of 150 × 4 on itself, {setting}, 100 times",
            lambda model=model: [model.fit(x).score_samples(x) for _ in rounds],
            {name: lambda peer=peer: [peer() for _ in rounds]},
            1,
            close(1e-9),
            grace=100 * 0.003,
        )
        for setting, model, name, peer in [
            ("a given bandwidth", ours, "scikit-learn", lambda: theirs.fit(x).score_samples(x)),
            ("Scott's rule", scott, "SciPy", lambda: gaussian_kde(x.T).logpdf(x.T)),
        ]
    ]


def score_store(path):
    model = dk.KernelDensity(bandwidth="scott").fit(path)
    return model.score_samples(normal(48, model.n_features_in_, seed=1))


@case("density/memory")
def memory():
    with tempfile.TemporaryDirectory() as folder:
        path = normal_store(f"{folder}/x.zarr", 94_000_000, 16)
        peak, _, logs = in_fresh_process(score_store, path)
    queries, variance = normal(48, 16, seed=1), 1 + 94e6**-0.1
    expected = -(queries**2).sum(axis=1) / (2 * variance) - 8 * np.log(2 * np.pi * variance)
    assert abs(np.median(logs - expected)) < 0.5
    work = "Peak memory of a density from a 6 GB zarr sample"
    return Figure(work, peak, 1, "GB", at_most=True)
