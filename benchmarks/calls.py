"""Every public call beside what scikit-learn, SciPy or NumPy would do in its place.

Each family gives, by name, (ours, the peer, a check of the two results). Both sides are functions
of the points, in whatever container holds them.
"""

from functools import cache

import numpy as np
from scipy import linalg, stats
from sklearn import cluster, decomposition, kernel_approximation, linear_model, metrics, neighbors
from sklearn.pipeline import make_pipeline

import dkernel as dk

#: Above this many rows, the peers of calls that visit every pair would take minutes.
ALL_PAIRS = 50_000


def near(tolerance):
    return lambda ours, theirs: np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()


def captures_as_much(ours, theirs):
    return (ours**2).sum() > 0.98 * (theirs**2).sum()


def some_queries(points):
    return points[:: max(1, len(points) // 2000)] + 0.01


def searches(points, labels, target):
    queries = some_queries(points)
    radius = 1.0001 * np.median(dk.NearestNeighbors().fit(points).kneighbors(queries)[0][:, -1])

    def both(name, use, check, **options):
        def side(library):
            return lambda x: use(getattr(library, name)(n_jobs=-1, **options), x)

        return side(dk), side(neighbors), check

    def once_fitted(library):
        return library.KNeighborsClassifier(n_jobs=-1).fit(points, labels).predict

    def same_sets(ours, theirs):
        return list(map(set, ours)) == list(map(set, theirs))

    def same_graph(ours, theirs):
        return abs(ours.item() - theirs).max() < 1e-6  # NumPy has wrapped ours.

    search, classes, values = "NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor"
    return {
        "kneighbors": both(search, lambda m, x: m.fit(x).kneighbors()[0], near(1e-6)),
        "kneighbors_graph": both(
            search, lambda m, x: m.fit(x).kneighbors_graph(queries), same_graph
        ),
        "radius_neighbors": both(
            search, lambda m, x: m.fit(x).radius_neighbors(queries)[1], same_sets, radius=radius
        ),
        "radius_neighbors_graph": both(
            search, lambda m, x: m.fit(x).radius_neighbors_graph(queries), same_graph, radius=radius
        ),
        "KNeighborsTransformer": both(
            "KNeighborsTransformer", lambda m, x: m.fit_transform(x), same_graph
        ),
        f"{classes}.predict_proba": both(
            classes, lambda m, x: m.fit(x, labels).predict_proba(queries), near(1e-9)
        ),
        f"{classes}.predict, fitted": (once_fitted(dk), once_fitted(neighbors), np.array_equal),
        f"{values}.predict": both(
            values, lambda m, x: m.fit(x, target).predict(queries), near(1e-9)
        ),
        f"{values}.score": both(
            values, lambda m, x: m.fit(x, target).score(queries, queries[:, 0]), near(1e-9)
        ),
    }


def matrices(points, labels, target):
    count, gamma = len(points), 0.5 / points.shape[1]
    c = min(count // 3, 400)

    def blocks(x):
        x = np.asarray(x)
        return (
            metrics.pairwise.rbf_kernel(x[at : at + 2000], x, gamma) for at in range(0, count, 2000)
        )

    def columns(kernel, **options):
        return (
            lambda x: dk.KernelMatrix(x, kernel=kernel, **options).columns(np.arange(c)),
            lambda x: metrics.pairwise_kernels(x, x[:c], kernel, **options),
            near(1e-9),
        )

    found = {
        f"columns, {kernel}": columns(kernel, **({} if kernel == "cosine" else {"gamma": gamma}))
        for kernel in ("rbf", "laplacian", "polynomial", "cosine")
    }
    found["KernelMatrix.to_dask"] = (
        lambda x: dk.KernelMatrix(x, points[:c], gamma=gamma).to_dask(),
        lambda x: metrics.pairwise.rbf_kernel(np.asarray(x), points[:c], gamma),
        near(1e-9),
    )
    if count <= ALL_PAIRS:
        found["KernelMatrix @"] = (
            lambda x: dk.KernelMatrix(x, gamma=gamma) @ target,
            lambda x: np.concatenate([block @ target for block in blocks(x)]),
            near(1e-9),
        )
        found["column_norms"] = (
            lambda x: dk.KernelMatrix(x, gamma=gamma).column_norms(),
            lambda x: np.sqrt(sum(np.einsum("ij,ij->j", block, block) for block in blocks(x))),
            near(1e-9),
        )
    return found


def approximations(points, labels, target):
    c, gamma = min(len(points) // 3, 400), 0.5 / points.shape[1]

    def nystroem():
        return kernel_approximation.Nystroem(gamma=gamma, n_components=c, random_state=0)

    def before(last):
        return make_pipeline(nystroem(), last)

    def uniform(x):
        return dk.approximate(dk.KernelMatrix(x, gamma=gamma), c, method="uniform")

    def product(x):
        factor = nystroem().fit_transform(x)
        return factor @ (target @ factor)

    def eigenvectors(x, count=c):
        factor = nystroem().fit_transform(x)
        values, axes = linalg.eigh(factor.T @ factor)
        return factor @ (axes / np.sqrt(np.abs(values)))[:, -count:]

    def same_leading(ours, theirs):
        return abs(ours[:, 0] @ theirs[:, -1]) > 0.9

    def fits_as_well(ours, theirs):
        return np.mean((ours - target) ** 2) < 1.1 * np.mean((theirs - target) ** 2) + 1e-3

    def clusters_as_well(*found):
        ours, theirs = (metrics.adjusted_rand_score(labels, each) for each in found)
        return ours > theirs - 0.05

    def once_fitted(model, method, *y):
        fitted = cache(lambda: model.fit(points, *y))
        return lambda x: getattr(fitted(), method)(x)

    def features(method):
        return dk.Nystroem(gamma=gamma, n_components=c, method=method)

    ridge = dk.KernelRidge(1e-2, gamma=gamma, n_columns=c)
    their_ridge = linear_model.Ridge(1e-2)
    return {
        **{
            f"Nystroem, {method}": (
                lambda x, method=method: features(method).fit_transform(x),
                lambda x: nystroem().fit_transform(x),
                captures_as_much,
            )
            for method in ("uniform", "adaptive")
        },
        "Nystroem.transform, fitted": (
            once_fitted(features("adaptive"), "transform"),
            once_fitted(nystroem(), "transform"),
            captures_as_much,
        ),
        "LowRank @": (lambda x: uniform(x) @ target, product, near(0.2)),
        "LowRank.eigh": (lambda x: uniform(x).eigh()[1], eigenvectors, same_leading),
        "LowRank.eigh, ten pairs": (
            lambda x: uniform(x).eigh(10)[1],
            lambda x: eigenvectors(x, 10),
            same_leading,
        ),
        "KernelRidge": (
            lambda x: ridge.fit(x, target).predict(x),
            lambda x: before(their_ridge).fit(x, target).predict(x),
            fits_as_well,
        ),
        "KernelPCA": (
            lambda x: dk.KernelPCA(3, gamma=gamma, n_columns=c).fit_transform(x),
            lambda x: before(decomposition.PCA(3)).fit_transform(x),
            captures_as_much,
        ),
        "SpectralClustering": (
            lambda x: dk.SpectralClustering(4, gamma=4 * gamma, n_columns=c).fit_predict(x),
            lambda x: before(cluster.KMeans(4, random_state=0)).fit_predict(x),
            clusters_as_well,
        ),
    }


def densities(points, labels, target):
    queries, (count, features) = some_queries(points)[:500], points.shape
    radius = np.median(dk.NearestNeighbors(50).fit(points).kneighbors(queries)[0][:, -1])

    def window(library):
        model = library.KernelDensity(kernel="epanechnikov", bandwidth=radius)
        return lambda x: np.exp(model.fit(x).score_samples(queries))

    def draws(library):
        model = library.KernelDensity(bandwidth=0.2)
        return lambda x: model.fit(x).sample(count, random_state=0).std(axis=0)

    def kth_distances(x):
        return (
            neighbors.NearestNeighbors(n_neighbors=20, n_jobs=-1)
            .fit(x)
            .kneighbors(queries)[0][:, -1]
        )

    def same_but_for_a_constant(logs, distances):
        return np.ptp(logs + features * np.log(distances)) < 1e-5

    def likeliest(x):
        parts = (np.asarray(x)[labels == each] for each in range(4))
        scores = [
            stats.gaussian_kde(part.T).logpdf(queries.T) + np.log(len(part)) for part in parts
        ]
        return np.argmax(scores, axis=0)

    def histogram(x):
        heights, edges = np.histogramdd(np.asarray(x), 12, density=True)
        cells = (
            np.searchsorted(*pair).clip(1, 12) - 1 for pair in zip(edges, points.T, strict=True)
        )
        return heights[tuple(cells)]

    scott = dk.KernelDensity(bandwidth="scott")
    found = {
        "KernelDensity, gaussian": (
            lambda x: scott.fit(x).score_samples(queries),
            lambda x: stats.gaussian_kde(np.asarray(x).T).logpdf(queries.T),
            near(1e-8),
        ),
        "KernelDensity, epanechnikov": (window(dk), window(neighbors), near(1e-6)),
        "KernelDensity.sample": (draws(dk), draws(neighbors), near(0.2)),
        "KNeighborsDensity": (
            lambda x: dk.KNeighborsDensity(20).fit(x).score_samples(queries),
            kth_distances,
            same_but_for_a_constant,
        ),
        "DensityClassifier": (
            lambda x: dk.DensityClassifier(scott).fit(x, labels).predict(queries),
            likeliest,
            lambda ours, theirs: np.mean(ours == theirs) > 0.99,
        ),
    }
    if features <= 5:  # NumPy holds every cell.
        found["HistogramDensity"] = (
            lambda x: np.exp(dk.HistogramDensity(12).fit(x).score_samples(points)),
            histogram,
            near(1e-9),
        )
    return found


def calls(*data):
    """From points, their labels and a target."""
    families = searches, matrices, approximations, densities
    return {name: sides for family in families for name, sides in family(*data).items()}
