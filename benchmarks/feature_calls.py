"""The calls that learn, iterate or take a given matrix, each beside its strongest peers.

A family gives, by name, (ours, the peers by name, a check of the two results). Every side is a
function of the points or of the matrix, in whatever container holds them.
"""

import pickle
import warnings
from functools import cache, partial

import numpy as np
from scipy import linalg, special
from scipy.sparse.linalg import eigsh
from sklearn import cluster, decomposition, metrics, neighbors
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.extmath import randomized_svd

import dkernel as dk
from benchmarks.calls import near
from benchmarks.harness import on_all_cores


def quietly(function):
    def run(x):
        with warnings.catch_warnings(action="ignore"):
            return function(x)

    return run


def clusters_as_well(labels):
    score = partial(metrics.adjusted_rand_score, labels)
    return lambda ours, theirs: score(ours) > score(theirs) - 0.05


def errs_no_more(error):
    return lambda ours, theirs: error(ours) < 1.1 * error(theirs) + 0.01


def as_likely(ours, theirs):
    return np.median(ours - theirs) > -0.1


def same_axes(ours, theirs):
    return np.linalg.norm(abs(ours) - abs(theirs)) < 0.05 * np.linalg.norm(theirs)


def spectral_peers(**options):
    def solved_by(solver):
        model = cluster.SpectralClustering(4, eigen_solver=solver, n_jobs=-1, random_state=0)
        return quietly(model.set_params(**options).fit_predict)

    return solved_by


def searched_ridge(points, targets, queries):
    """On 1,000 landmarks: the best of five widths and eight penalties for a fifth held out."""
    scaler, held = StandardScaler().fit(points), len(points) // 5
    points, mean, trials = scaler.transform(points), targets.mean(axis=0), []
    for gamma in np.logspace(-2, 0.5, 5) / points.shape[1]:
        landmarks = Nystroem(gamma=gamma, n_components=min(len(points) // 2, 1000), random_state=0)
        factor = landmarks.fit_transform(points)
        values, axes = linalg.eigh(factor[held:].T @ factor[held:])
        along = axes.T @ (factor[held:].T @ (targets[held:] - mean))
        for alpha in np.logspace(-6, 1, 8):
            weights = axes @ (along / (values[:, None] + alpha))
            error = np.linalg.norm(factor[:held] @ weights + mean - targets[:held])
            trials.append((error, landmarks, weights))
    _, landmarks, weights = min(trials, key=lambda trial: trial[0])
    return landmarks.transform(scaler.transform(queries)) @ weights + mean


def learning(sample, held_out):
    """A learnt kernel's peer is the search for a width and a penalty that it spares its user."""
    (_, labels, target), (queries, classes, values) = sample, held_out

    def searched(y, finish):
        return {"a search in NumPy": lambda x: finish(searched_ridge(x, y, queries))}

    solved_by = spectral_peers(affinity="nearest_neighbors")
    return {
        "KernelRidge, by default": (
            lambda x: dk.KernelRidge().fit(x, target).predict(queries, return_std=True)[0],
            searched(target[:, None], np.ravel),
            errs_no_more(partial(metrics.root_mean_squared_error, values)),
        ),
        "KernelRidgeClassifier": (
            lambda x: dk.KernelRidgeClassifier().fit(x, labels).predict(queries),
            searched(np.eye(4)[labels], partial(np.argmax, axis=1)),
            errs_no_more(partial(metrics.zero_one_loss, classes)),
        ),
        "SpectralClustering, by default": (
            lambda x: dk.SpectralClustering(4).fit_predict(x),
            {solver: solved_by(solver) for solver in ("lobpcg", "amg")},
            clusters_as_well(labels),
        ),
    }


def searches(sample, held_out, folder):
    points, queries = sample[0], held_out[0]
    k = 15

    def by(metric, embed, finish=np.asarray):
        """The peers search where the metric is Euclidean, which beats their own code for it."""

        def peer(algorithm, x):
            model = neighbors.NearestNeighbors(n_neighbors=k, algorithm=algorithm, n_jobs=-1)
            return finish(model.fit(embed(x)).kneighbors(embed(queries))[0])

        return (
            lambda x: dk.NearestNeighbors(k, metric=metric).fit(x).kneighbors(queries)[0],
            {f"scikit-learn's {name}": partial(peer, name) for name in ("kd_tree", "brute")},
            near(1e-4),
        )

    def standardised_rows(x):
        return normalize(x - x.mean(axis=1, keepdims=True))

    whitening = np.linalg.cholesky(np.linalg.inv(np.cov(points.T)))

    def descent(x):
        from pynndescent import NNDescent

        return NNDescent(x, n_neighbors=k + 1, low_memory=False).neighbor_graph[0][:, 1:]

    descent(points[:5000])  # It compiles for so long that a race would give it no second turn.

    def exact(x):
        return neighbors.NearestNeighbors(n_neighbors=k, n_jobs=-1).fit(x).kneighbors()[1]

    def finds_enough(ours, theirs):
        found, true = (
            np.linalg.norm(points[each[::10]] - points[::10, None], axis=2)
            for each in (ours, exact(points))
        )
        return np.mean(found <= true[:, -1:] * (1 + 1e-9)) > 0.945

    def saved(x):
        dk.NearestNeighbors(k).fit(x).to_zarr(folder / "index.zarr", overwrite=True)
        return dk.NearestNeighbors.from_zarr(folder / "index.zarr").kneighbors(queries)[0]

    def pickled(x):
        model = neighbors.NearestNeighbors(n_neighbors=k, n_jobs=-1).fit(x)
        (folder / "index.pickle").write_bytes(pickle.dumps(model))
        return pickle.loads((folder / "index.pickle").read_bytes()).kneighbors(queries)[0]

    return {
        "kneighbors, correlation": by("correlation", standardised_rows, lambda gaps: gaps**2 / 2),
        "kneighbors, mahalanobis": by("mahalanobis", lambda x: x @ whitening),
        "kneighbors, every row at a recall of 0.95": (
            lambda x: dk.NearestNeighbors(k, recall=0.95).fit(x).kneighbors()[1],
            {"pynndescent": descent, "scikit-learn, exact": exact},
            finds_enough,
        ),
        "NearestNeighbors, saved, opened and searched": (saved, {"a pickle": pickled}, near(1e-6)),
    }


def log_densities(points, queries, widths):
    """Gaussian windows on whitened points: a column for each width, from one matrix product."""
    root = linalg.cholesky(np.atleast_2d(np.cov(points.T)), lower=True)
    white, asked = (
        linalg.solve_triangular(root, each.T, lower=True).T for each in (points, queries)
    )

    def band(rows):
        squares = metrics.euclidean_distances(rows, white, squared=True)
        least = squares.min(axis=1, keepdims=True)
        squares -= least
        sums = [np.exp(squares * (-0.5 / width**2)).sum(axis=1) for width in widths]
        return np.log(sums).T - 0.5 * least / np.square(widths)

    logs = np.vstack(on_all_cores(band, np.array_split(asked, len(asked) // 16 + 1)))
    volumes = np.prod(root.diagonal()) * (2 * np.pi * np.square(widths)) ** (len(root) / 2)
    return logs - np.log(len(points) * volumes)


def searched_density(points, queries):
    """With the best of 12 widths for up to 2,000 rows that are held out."""
    widths, count = np.geomspace(0.05, 1.5, 12), min(len(points) // 5, 2000)
    best = log_densities(points[count:], points[:count], widths).mean(axis=0).argmax()
    return log_densities(points, queries, widths[best : best + 1])[:, 0]


def densities(sample, held_out):
    queries = held_out[0]
    return {
        "KernelDensity, by default": (
            lambda x: dk.KernelDensity().fit(x).score_samples(queries),
            {"a search in NumPy": lambda x: searched_density(x, queries)},
            as_likely,
        ),
    }


def one_feature(sample, held_out):
    at = held_out[0][:, :1]

    def shares(x):
        return np.concatenate(
            on_all_cores(
                lambda rows: special.ndtr((rows - np.asarray(x).T) / 0.1).mean(axis=1),
                np.array_split(at, len(at) // 16 + 1),
            )
        )

    return {
        "KernelDensity.cdf": (
            lambda x: dk.KernelDensity(bandwidth=0.1).fit(x).cdf(at),
            {"SciPy": shares},
            lambda ours, theirs: near(1e-6)(ours.ravel(), theirs),
        )
    }


def places(sample, held_out):
    queries = held_out[0]

    def search(library):
        model = library.NearestNeighbors(metric="haversine", n_jobs=-1)
        return lambda x: model.fit(x).kneighbors(queries)[0]

    def density(library, **options):
        model = library.KernelDensity(bandwidth=0.01, metric="haversine", **options)
        return lambda x: np.exp(model.fit(x).score_samples(queries))

    return {
        "kneighbors, haversine": (search(dk), {"scikit-learn": search(neighbors)}, near(1e-6)),
        "KernelDensity, haversine": (
            density(dk),
            {"scikit-learn": density(neighbors, rtol=1e-8)},
            near(1e-3),
        ),
    }


def eigenpairs(matrix_of, dense):
    """Ours, and the peers at their cheapest setting that reaches a residual of 1e-3."""

    def converged(vectors):
        images = dense() @ vectors
        values = np.einsum("ij,ij->j", vectors, images)
        return np.linalg.norm(images - vectors * values, axis=0).max() <= 1e-3 * values.max()

    def cheapest(method, settings):
        setting = cache(lambda: next(each for each in settings if converged(method(dense(), each))))
        return lambda x: method(matrix_of(x), setting())

    return {
        "randomized_svd": cheapest(
            lambda W, steps: randomized_svd(W, 10, n_iter=steps, random_state=0)[0], range(20)
        ),
        "eigsh": cheapest(lambda W, tol: eigsh(W, 10, tol=tol)[1], (0.1, 0.01, 1e-3)),
    }, lambda ours, theirs: converged(ours)


def largest(band):
    return -np.sort(np.partition(-band, 10, axis=1)[:, :11], axis=1)[:, 1:]


def in_bands(function, rows):
    return np.vstack(on_all_cores(function, np.array_split(rows, len(rows) // 256 + 1)))


def computed_matrix(sample, held_out):
    points, _, target = sample
    gamma = 0.5 / points.shape[1]

    def entries(x):
        x = np.asarray(x)
        return in_bands(lambda rows: metrics.pairwise.rbf_kernel(rows, x, gamma), x)

    def cholesky(x):
        matrix = entries(x)
        np.fill_diagonal(matrix, 1.01)
        root = linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(root, target, check_finite=False)

    def most_similar(x):
        x = np.asarray(x)
        return in_bands(lambda rows: largest(metrics.pairwise.rbf_kernel(rows, x, gamma)), x)

    W = partial(dk.KernelMatrix, gamma=gamma)
    return {
        "KernelMatrix.eigh": (
            lambda x: W(x).eigh(10)[1],
            *eigenpairs(entries, cache(lambda: entries(points))),
        ),
        "KernelMatrix.solve": (
            lambda x: W(x).solve(target, 0.01),
            {"a dense Cholesky": cholesky},
            near(0.05),
        ),
        "KernelMatrix.neighbors": (
            lambda x: W(x).neighbors(10)[0],
            {"NumPy": most_similar},
            near(1e-9),
        ),
    }


def given_similarities(matrix, labels):
    def components(library, **options):
        return library.KernelPCA(3, kernel="precomputed", **options).fit_transform

    solved_by = spectral_peers(affinity="precomputed")
    return {
        "StoredMatrix.eigh": (
            lambda W: dk.StoredMatrix(W).eigh(10)[1],
            *eigenpairs(np.asarray, lambda: matrix),
        ),
        "StoredMatrix.neighbors": (
            lambda W: dk.StoredMatrix(W).neighbors(10)[0],
            {"NumPy": partial(in_bands, largest)},
            near(1e-6),
        ),
        "KernelPCA, precomputed": (
            components(dk),
            {
                each: components(decomposition, eigen_solver=each)
                for each in ("arpack", "randomized")
            },
            same_axes,
        ),
        "SpectralClustering, precomputed": (
            dk.SpectralClustering(4, kernel="precomputed").fit_predict,
            {"lobpcg": solved_by("lobpcg")},
            clusters_as_well(labels),
        ),
    }


def given_distances(matrix, labels):
    def pcoa(D):
        from skbio import DistanceMatrix
        from skbio.stats import ordination

        found = ordination.pcoa(DistanceMatrix(D, validate=False), "fsvd", 2, seed=0)
        return found.samples.to_numpy()

    def vote(library):
        model = library.KNeighborsClassifier(5, metric="precomputed", n_jobs=-1)
        return lambda D: model.fit(D, labels).predict_proba(None)

    return {
        "ClassicalMDS": (
            dk.ClassicalMDS(metric="precomputed").fit_transform,
            {"scikit-bio": quietly(pcoa)},
            same_axes,
        ),
        "KNeighborsClassifier, precomputed": (
            vote(dk),
            {"scikit-learn": vote(neighbors)},
            lambda ours, theirs: np.mean(ours == theirs) > 0.99,  # Copies tie.
        ),
    }
