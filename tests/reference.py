"""Naive float64 oracles on direct differences. They share no code with dkernel."""

import numpy as np


def differences(x, y):
    return np.asarray(x, float)[:, None, :] - np.asarray(y, float)[None, :, :]


def unit(x):
    norms = np.linalg.norm(np.asarray(x, float), axis=1, keepdims=True)
    return x / np.where(norms > 0, norms, 1)


def distances(x, y, metric="euclidean", p=2):
    x, y = np.asarray(x, float), np.asarray(y, float)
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
    if metric == "sqeuclidean":
        return (gaps**2).sum(axis=2)
    p = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": p}[metric]
    return np.linalg.norm(gaps, p, axis=2)


def neighbors(points, queries, k, metric="euclidean", p=2):
    """(distances, indices) by (distance, index). Without queries, each row leaves itself out."""
    table = distances(points if queries is None else queries, points, metric, p)
    if queries is None:
        np.fill_diagonal(table, np.inf)
    indices = np.argsort(table, axis=1, kind="stable")[:, :k]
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
