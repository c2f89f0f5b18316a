"""Naive float64 oracles on direct differences. They share no code with dkernel."""

import numpy as np
from scipy.spatial.distance import cdist


def differences(x, y):
    return np.asarray(x, float)[:, None, :] - np.asarray(y, float)[None, :, :]


def unit(x):
    norms = np.linalg.norm(np.asarray(x, float), axis=1, keepdims=True)
    return x / np.where(norms > 0, norms, 1)


def distances(x, y, metric="euclidean", p=2):
    x, y = np.asarray(x, float), np.asarray(y, float)
    if metric in ("euclidean", "sqeuclidean", "manhattan", "chebyshev"):
        return cdist(x, y, metric.replace("manhattan", "cityblock"))
    if len(x) > 64:
        return np.concatenate(
            [distances(x[at : at + 64], y, metric, p) for at in range(0, len(x), 64)]
        )
    if metric == "dot":
        return -(x[:, None, :] * y[None, :, :]).sum(axis=2)
    if metric == "cosine":
        halved = distances(unit(x), unit(y), "sqeuclidean") / 2
        return np.where(np.outer(x.any(axis=1), y.any(axis=1)), halved, 1.0)
    gaps = np.abs(differences(x, y))
    if metric == "haversine":
        across = np.outer(np.cos(x[:, 0]), np.cos(y[:, 0])) * np.sin(gaps[..., 1] / 2) ** 2
        return 2 * np.arcsin(np.sqrt(np.clip(np.sin(gaps[..., 0] / 2) ** 2 + across, 0, 1)))
    assert metric == "minkowski"
    return np.linalg.norm(gaps, p, axis=2)


def smallest(table, k):
    """The first k columns of each row's stable argsort. Only those that can be are sorted."""
    k = min(k, table.shape[1])
    rows, columns = np.nonzero(table <= np.partition(table, k - 1, axis=1)[:, [k - 1]])
    ordered = columns[np.lexsort((columns, table[rows, columns], rows))]
    return ordered[rows.searchsorted(np.arange(len(table)))[:, None] + np.arange(k)]


def neighbors(points, queries, k, metric="euclidean", p=2):
    """(distances, indices) by (distance, index). Without queries, each row leaves itself out."""
    table = distances(points if queries is None else queries, points, metric, p)
    if queries is None:
        np.fill_diagonal(table, np.inf)
    indices = smallest(table, k)
    return np.take_along_axis(table, indices, axis=1), indices


def kernel(x, y=None, kernel="rbf", gamma=1.0, degree=3, coef0=1.0, nu=1.5):
    x = np.asarray(x, float)
    y = x if y is None else np.asarray(y, float)
    if kernel in ("rbf", "laplacian"):
        return np.exp(-gamma * distances(x, y, "sqeuclidean" if kernel == "rbf" else "manhattan"))
    if kernel == "matern":
        z = np.sqrt(2 * nu) * distances(x, y) * np.sqrt(2 * gamma)
        return {0.5: 1, 1.5: 1 + z, 2.5: 1 + z + z**2 / 3}[nu] * np.exp(-z)
    if kernel == "cosine":
        return unit(x) @ unit(y).T
    return x @ y.T if kernel == "linear" else (gamma * x @ y.T + coef0) ** degree


WINDOWS = {
    "gaussian": lambda r: -(r**2) / 2,
    "exponential": lambda r: -r,
    "tophat": lambda r: np.log(1.0 * (r <= 1)),
    "epanechnikov": lambda r: np.log(np.maximum(1 - r**2, 0)),
    "linear": lambda r: np.log(np.maximum(1 - r, 0)),
    "cosine": lambda r: np.log(np.where(r < 1, np.cos(np.pi / 2 * np.minimum(r, 1)), 0)),
}


def log_ball(features):
    from scipy.special import gammaln

    return features / 2 * np.log(np.pi) - gammaln(features / 2 + 1)


def parzen(points, queries, kernel="gaussian", bandwidth=1.0, covariance=None, weights=None):
    """Log densities. Without queries, each row leaves itself out. Rows may differ in bandwidth."""
    from scipy.integrate import quad
    from scipy.linalg import solve_triangular
    from scipy.special import gammaln

    points = np.asarray(points, float)
    count, d = points.shape
    lower = np.linalg.cholesky(np.eye(d) if covariance is None else covariance)
    volume = d * np.log(bandwidth) + np.log(lower.diagonal()).sum()
    if kernel == "gaussian":
        volume += d / 2 * np.log(2 * np.pi)
    elif kernel == "exponential":
        volume += log_ball(d) + gammaln(d + 1)
    elif kernel != "box":
        shells = quad(lambda r: d * r ** (d - 1) * np.exp(WINDOWS[kernel](r)), 0, 1, epsabs=0)[0]
        volume += log_ball(d) + np.log(shells)
    logs = []
    with np.errstate(divide="ignore"):
        for at, query in enumerate(points if queries is None else np.asarray(queries, float)):
            gaps = solve_triangular(lower, (points - query).T, lower=True, check_finite=False)
            if kernel == "box":
                heights = np.log(1.0 * (np.abs(gaps).max(axis=0) <= bandwidth / 2))
            else:
                heights = WINDOWS[kernel](np.linalg.norm(gaps, axis=0) / bandwidth)
            shares = np.ones(count) if weights is None else np.array(weights, float)
            if queries is None:
                shares[at] = 0
            logs.append(np.logaddexp.reduce(heights - volume + np.log(shares / shares.sum())))
    return np.array(logs)


def ks_pvalue(drawn, axis, densities):
    """Of Kolmogorov and Smirnov's test that values were drawn from a tabulated density."""
    from scipy.integrate import cumulative_trapezoid
    from scipy.stats import kstest

    cumulative = cumulative_trapezoid(densities, axis, initial=0)
    return kstest(drawn, lambda at: np.interp(at, axis, cumulative)).pvalue


def ball_density(points, queries, k):
    """Log k / (N V). A ball of radius zero grows to the nearest distinct row."""
    table = distances(points if queries is None else queries, points)
    if queries is None:
        np.fill_diagonal(table, np.inf)
    radii, inside = np.sort(table, axis=1)[:, k - 1], np.full(len(table), k)
    for at in np.flatnonzero(radii == 0):
        radii[at] = table[at][table[at] > 0].min()
        inside[at] = (table[at] <= radii[at]).sum()
    d, count = np.shape(points)[1], len(points) - (queries is None)
    return np.log(inside / count) - d * np.log(radii) - log_ball(d)
