"""The approximations as their papers write them, on whole matrices in float64."""

import numpy as np
from scipy.spatial.distance import cdist

METHODS = ["adaptive", "rpcholesky", "ikbla", "kbla", "uniform", "diagonal", "ns"]
UCI = ["sonar", "haberman", "liver", "libras", "pima", "cmc", "segment", "waveform"]


def rbf(x, gamma):
    return np.exp(-gamma * cdist(x, x, "sqeuclidean"))


def uci(folder, name):
    """Standardised features."""
    x = np.genfromtxt(folder / "uci" / f"{name}.csv", delimiter=",", skip_header=1)[:, :-1]
    return (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)


def leading(matrix, rank=None):
    values, vectors = np.linalg.eigh(matrix)
    keep = np.flatnonzero(values > 1e-14 * values[-1])[::-1][:rank]
    return values[keep], vectors[:, keep]


def core_factor(matrix, indices, weights, rank=None):
    """F with F Fᵀ = C Uₖ⁺ Cᵀ."""
    columns = matrix[:, indices] * weights
    values, vectors = leading(weights[:, None] * columns[indices], rank)
    return columns @ vectors / np.sqrt(values)


def whole_factor(matrix, indices, rank=None):
    vectors, roots, _ = np.linalg.svd(core_factor(matrix, indices, np.ones(len(indices))), False)
    return (vectors * roots)[:, :rank]


def normalised(matrix, indices, rank=None):
    """Λ, V and the degrees, by the formulas of Fowlkes, Belongie, Chung and Malik."""
    rest = np.setdiff1d(np.arange(len(matrix)), indices)
    a, b = matrix[np.ix_(indices, indices)], matrix[np.ix_(indices, rest)]
    degrees = np.empty(len(matrix))
    degrees[indices] = a.sum(axis=1) + b.sum(axis=1)
    degrees[rest] = b.sum(axis=0) + b.T @ np.linalg.pinv(a, 1e-14) @ b.sum(axis=1)
    degrees = np.maximum(degrees, matrix.diagonal())
    columns = matrix[:, indices] / np.sqrt(np.outer(degrees, degrees[indices]))
    a, b = columns[indices], columns[rest].T
    values, vectors = leading(a)
    root = vectors / np.sqrt(values) @ vectors.T
    values, vectors = leading(a + root @ b @ b.T @ root, rank)
    return values, columns @ root @ vectors / np.sqrt(values), degrees


def factor(matrix, method, indices, weights, rank=None):
    if method == "ns":
        values, vectors, degrees = normalised(matrix, indices, rank)
        return np.sqrt(degrees)[:, None] * vectors * np.sqrt(values)
    if method in ("adaptive", "rpcholesky"):
        return whole_factor(matrix, indices, rank)
    return core_factor(matrix, indices, weights, rank)


def error(matrix, factor):
    factor = np.asarray(factor, float)
    return np.linalg.norm(matrix - factor @ factor.T) / np.linalg.norm(matrix)
