"""Ridge regression, kernel PCA and spectral clustering, against scikit-learn and dask-ml."""

import tempfile
from functools import partial

import numpy as np

import dkernel as dk
from benchmarks.harness import (
    Figure,
    case,
    duration,
    fashion_mnist,
    in_fresh_process,
    normal_store,
    race,
    real,
    standardised,
    timed,
)


def nystroem_ridge(x, y, queries, gamma, alpha, columns, seed=0):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge

    features = Nystroem(gamma=gamma, n_components=columns, random_state=seed).fit(x)
    model = Ridge(alpha, copy_X=False).fit(features.transform(x), y)
    return model.predict(features.transform(queries))


def our_ridge(x, y, queries, gamma, alpha, columns, **options):
    model = dk.KernelRidge(alpha, gamma=gamma, n_columns=columns, **options)
    return model.fit(x, y).predict(queries)


def on_fashion(side, options):
    """(GB held before the fit, its seconds, its test error), once the code is loaded and warm."""
    import psutil

    (x, classes), (queries, answers) = fashion_mnist("train"), fashion_mnist("t10k")
    y = np.eye(10, dtype=np.float32)[classes]
    side(x[:2000], y[:2000], queries[:100], 1 / 134, 0.01, 200)
    before = psutil.Process().memory_info().rss / 1e9
    seconds, scores = timed(lambda: side(x, y, queries, 1 / 134, 0.01, **options))
    return before, seconds, np.mean(scores.argmax(axis=1) != answers)


@case("learning/ridge-fashion")
def ridge_fashion():
    def measure(side, **options):
        peak, _, (before, seconds, error) = in_fresh_process(on_fashion, side, options)
        return seconds, peak - before, error, peak

    # With so many features, pivots go to odd images: 4,000 of them do not reach this error.
    theirs = measure(nystroem_ridge, columns=4000)
    ours = measure(our_ridge, columns=4000, method="uniform")
    assert ours[2] <= 1.01 * theirs[2], f"test errors of {ours[2]} and {theirs[2]}"
    work = 'Ridge on Fashion-MNIST, 4,000 columns by method="uniform"'
    time, memory = (
        "; scikit-learn ".join(map(describe, (ours, theirs)))
        for describe in (
            lambda side: f"{duration(side[0])} to {side[2]:.2%}",
            lambda side: f"{side[1]:.2f} GB (process {side[3]:.2f})",
        )
    )
    return [
        Figure(f"{work}: time to the test error", theirs[0] / ours[0], 4, detail=time),
        Figure(f"{work}: memory beyond the data", theirs[1] / ours[1], 4, detail=memory),
    ]


@case("learning/ridge-california")
def ridge_california():
    """The error to reach is within 1% of scikit-learn's with 4,000 columns. Each side then takes
    the fewest columns that reach it with most of three seeds."""
    x, y = real("california_housing")
    order = np.random.default_rng(0).permutation(len(x))
    x, y = standardised(x)[order], standardised(y.astype(float))[order]
    problem, answers = (x[:16_000], y[:16_000], x[16_000:], 0.09, 0.1), y[16_000:]

    def error(predictions):
        return np.sqrt(np.mean((predictions - answers) ** 2))

    def fewest(side, seed_name):
        for columns in (int(100 * 2 ** (step / 4)) for step in range(22)):
            errors = [error(side(*problem, columns, **{seed_name: seed})) for seed in range(3)]
            if np.median(errors) <= goal:
                return columns, int(np.argsort(errors)[1])
        raise AssertionError("the error was not reached")

    goal = 1.01 * error(nystroem_ridge(*problem, 4000))
    theirs = fewest(nystroem_ridge, "seed")

    def against(method):
        side = partial(our_ridge, method=method)
        columns, seed = fewest(side, "random_state")
        return race(
            f'Ridge on california_housing, {columns} columns by method="{method}" against the '
            f"{theirs[0]:,} that scikit-learn needs",
            lambda: side(*problem, columns, random_state=seed),
            {"scikit-learn": lambda: nystroem_ridge(*problem, *theirs)},
            2,
            lambda *both: max(map(error, both)) <= goal,
        )

    return [against("rpcholesky"), against("uniform")]


def fit_stores(points, targets):
    return dk.KernelRidge(1.0, n_columns=4000, fit_intercept=False).fit(points, targets)


def imbalance(model, x, y):
    """At the best fit, a landmark's column times the residuals is α times its own prediction.
    The worst gap among some landmarks, over the lengths of the column and of the residuals."""
    from sklearn.metrics.pairwise import rbf_kernel

    landmarks, residuals = x[model.landmark_indices_[::200]], y - model.predict(x)
    columns = rbf_kernel(landmarks.astype(float), x, gamma=model.gamma_)
    gaps = columns @ residuals - model.alpha_ * model.predict(landmarks)
    return np.max(abs(gaps) / np.linalg.norm(columns, axis=1)) / np.linalg.norm(residuals)


def wave(points):
    return np.sin(points[:, 0]) + points[:, 1] * points[:, 2]


@case("learning/ridge-zarr", 2_000_000)
def ridge_zarr(rows):
    import dask.array as da

    with tempfile.TemporaryDirectory() as folder:
        points = normal_store(f"{folder}/x.zarr", rows, 16)
        wave(da.from_zarr(points)).to_zarr(targets := f"{folder}/y.zarr")
        peak, seconds, model = in_fresh_process(fit_stores, points, targets)
        x = da.from_zarr(points).compute()
    gap, score = imbalance(model, x, wave(x)), model.score(x[:10_000], wave(x[:10_000]))
    detail = f"{duration(seconds)}; R² {score:.4f}; normal equations within {gap:.0e}"
    assert gap < 1e-3, f"{peak:.2f} GB, {detail}"
    work = f"Ridge, {rows:,} × 16 from zarr, 4,000 columns: peak memory"
    return Figure(work, peak, 2, "GB", at_most=True, detail=detail)


@case("learning/pca-magic")
def pca_magic():
    from sklearn.decomposition import KernelPCA

    x, found = standardised(real("magic")[0]), {}
    gamma = dk.KernelMatrix(x).gamma

    def run(name, model):
        components, found[name] = model.fit_transform(x), model.eigenvalues_
        return components

    def peer(solver):
        options = {"kernel": "rbf", "gamma": gamma, "eigen_solver": solver, "random_state": 0}
        return lambda: run(solver, KernelPCA(10, copy_X=False, **options))

    speed = race(
        "Kernel PCA on magic, 10 components: sampled columns against an exact method",
        lambda: run("dkernel", dk.KernelPCA(10)),
        {f"scikit-learn's {solver}": peer(solver) for solver in ("arpack", "randomized")},
        10,
        lambda ours, theirs: np.linalg.norm(abs(ours) - abs(theirs)) < 0.01 * np.linalg.norm(ours),
    )
    error = 100 * np.abs(found["dkernel"] / found["arpack"] - 1).max()
    return [
        speed,
        Figure("Kernel PCA on magic: the worst eigenvalue's error", error, 0.1, "%", True),
    ]


def pixels():
    """The colour and the place of each of a photograph's 273,280 pixels."""
    from sklearn.datasets import load_sample_image

    image = load_sample_image("china.jpg") / 255
    places = np.indices(image.shape[:2]).reshape(2, -1).T / image.shape[1]
    return np.column_stack([image.reshape(-1, 3), places / 2])


def cut(x, gamma, labels):
    """The normalised cut that the labels make in the exact matrix of a sample. Less is better."""
    from sklearn.metrics.pairwise import rbf_kernel

    rows = np.random.default_rng(0).choice(len(x), 3000, replace=False)
    matrix, labels = rbf_kernel(x[rows], gamma=gamma), np.asarray(labels)[rows]
    inside = [labels == label for label in np.unique(labels)]
    return sum(matrix[each][:, ~each].sum() / matrix[each].sum() for each in inside) / len(inside)


def pipeline_labels(x, gamma, columns):
    from sklearn.cluster import KMeans
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline

    features = Nystroem(gamma=gamma, n_components=columns, random_state=0)
    return make_pipeline(features, KMeans(6, random_state=0, copy_x=False)).fit_predict(x)


def dask_ml_labels(x, gamma, columns):
    import dask.array as da
    from dask_ml.cluster import SpectralClustering

    model = SpectralClustering(6, gamma=gamma, n_components=columns, random_state=0)
    return np.asarray(model.fit(da.from_array(x, chunks=(len(x) // 4 + 1, -1))).labels_)


@case("learning/pixels-100-scikit-learn", 100, "scikit-learn", pipeline_labels, 2)
@case("learning/pixels-1000-scikit-learn", 1000, "scikit-learn", pipeline_labels, 2)
@case("learning/pixels-100-dask-ml", 100, "dask-ml", dask_ml_labels, 10)
def cluster_pixels(columns, name, peer, target):
    x, gamma = pixels(), 20.0
    model = dk.SpectralClustering(6, gamma=gamma, n_columns=columns)
    return race(
        f"Clustering 273,280 pixels, {columns:,} columns, against {name}",
        lambda: model.fit_predict(x),
        {name: lambda: peer(x, gamma, columns)},
        target,
        lambda ours, theirs: cut(x, gamma, ours) <= 1.05 * cut(x, gamma, theirs),
        warm=lambda: model.fit(x[::50]),
    )


def shapes(name, counts):
    from sklearn.datasets import make_circles, make_moons
    from sklearn.metrics import adjusted_rand_score

    make, options = (make_circles, {"factor": 0.5}) if name == "rings" else (make_moons, {})
    figures = []
    for count in counts:
        x, groups = make(count, noise=0.05, random_state=0, **options)
        seconds, labels = timed(lambda x=x: dk.SpectralClustering(2, kernel="rbf").fit_predict(x))
        work = f"Clustering {name} by rbf, {count:,} points: adjusted Rand index"
        index = adjusted_rand_score(groups, labels)
        figures.append(Figure(work, index, 0.98, "", detail=duration(seconds)))
    return figures


for name in ("rings", "moons"):
    case(f"learning/{name}", name, (1000, 10_000, 100_000, 1_000_000))(shapes)


@case("learning/digits")
def digits():
    from sklearn.cluster import SpectralClustering
    from sklearn.datasets import load_digits
    from sklearn.metrics import adjusted_rand_score

    x, classes = load_digits(return_X_y=True)
    model = dk.SpectralClustering(10, kernel="rbf").fit(x)
    exact = {
        "all columns": dk.SpectralClustering(10, gamma=model.gamma_, n_columns=len(x)),
        "scikit-learn": SpectralClustering(10, gamma=model.gamma_, random_state=0),
    }
    ours = adjusted_rand_score(classes, model.labels_)
    theirs = {
        name: adjusted_rand_score(classes, each.fit_predict(x)) for name, each in exact.items()
    }
    detail = "; ".join([f"{ours:.3f}", *(f"{name} {index:.3f}" for name, index in theirs.items())])
    work = "Clustering digits by rbf: adjusted Rand index below exact spectral clustering's"
    return Figure(work, max(0, max(theirs.values()) - ours), 0.02, "", True, detail)
