"""From points and the user's parameters to their spectral clusters."""

from typing import Any, NamedTuple

import numpy as np

from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.learning.clustering import Clusters, cluster, neighbor_gamma
from dkernel.lowrank.approximate import approximate
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.kernels import KERNELS, DistanceKernel
from dkernel.parameters import integer, number, one_of, seed

#: The kernels that fall with distance, and the power of it in their exponents.
_POWERS = {name: kind.power for name, kind in KERNELS.items() if issubclass(kind, DistanceKernel)}


class Spectral(NamedTuple):
    clusters: Clusters
    #: Of the points, not yet computed.
    labels: Rows
    eigenvalues: np.ndarray
    gamma: Any
    landmark_indices: np.ndarray


def spectral_clusters(
    points: Rows,
    n_clusters: int,
    kernel: str,
    n_columns: int,
    random_state: Any,
    gamma: Any = "neighbors",
    nu: float = 1.5,
    method: str = "rpcholesky",
    n_init: int = 10,
) -> Spectral:
    count, columns = integer("n_clusters", n_clusters), integer("n_columns", n_columns)
    power = _POWERS[one_of("kernel", kernel, _POWERS)]
    key, starts = seed(random_state), integer("n_init", n_init)
    for name, most in {"n_samples": len(points), "n_columns": columns}.items():
        if count > most:
            raise InputError(f"n_clusters={count} exceeds {name}={most}. Ask for fewer.")
    points = persist(points)
    if gamma == "neighbors":
        gamma = neighbor_gamma(points, power, count, columns)
    elif gamma != "median":
        gamma = number("gamma", gamma, alternative='"neighbors" or "median"')
    matrix = KernelMatrix(points, kernel=kernel, gamma=gamma, nu=nu)
    approximation = approximate(matrix, columns, method=method, random_state=key)
    values, clusters = cluster(approximation, points, count, starts, key)
    return Spectral(clusters, clusters.rows(points), values, matrix.gamma, approximation.indices)
