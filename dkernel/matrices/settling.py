"""From the user's kernel parameters to a kernel, choosing γ from the data where asked."""

from functools import partial
from typing import Any

import numpy as np

from dkernel.engine.passes import reduce_rows, sample
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.matrices.kernels import FORMS, AnyKernel, Kernel, UserKernel, require_euclidean
from dkernel.parameters import integer, number, one_of
from dkernel.tiles.geometry import Differences
from dkernel.tiles.pairs import Form, Pairs
from dkernel.tiles.sparse import SparsePairs
from dkernel.tiles.tile import identity

#: Rows whose pairs give the median distance, to within about 2%.
_MEDIAN_ROWS = 512


def settle_kernel(
    points: Rows,
    kernel: Any = "rbf",
    gamma: Any = "median",
    degree: Any = 3,
    coef0: Any = 1.0,
    nu: Any = 1.5,
) -> AnyKernel:
    if isinstance(kernel, AnyKernel):
        return kernel
    if callable(kernel):
        return UserKernel(kernel)
    name = one_of("kernel", {"poly": "polynomial"}.get(str(kernel), kernel), FORMS, "a function")
    if points.sparse:
        require_euclidean(name)
    if name in ("linear", "cosine"):
        return Kernel(name)
    options: dict[str, Any] = {}
    if name == "polynomial":
        options = {"degree": integer("degree", degree), "coef0": number("coef0", coef0, None)}
    elif name == "matern":
        options = {"nu": float(one_of("nu", nu, (0.5, 1.5, 2.5)))}
    if gamma is not None and not (isinstance(gamma, str) and gamma == "median"):
        return Kernel(name, number("gamma", gamma, alternative='"median"'), **options)
    if gamma is None or name == "polynomial":  # scikit-learn's default
        return Kernel(name, 1 / points.shape[1], **options)
    return Kernel(name, _median_gamma(points, 1 if name == "laplacian" else 2), **options)


def powered_distances(rows: Any, queries: Any, power: float) -> np.ndarray:
    """Σ|x − y|ᵖ for each pair, from direct differences in float64."""
    if not isinstance(rows, np.ndarray):
        assert power == 2
        return SparsePairs(queries).squared_distances(rows)
    return Pairs(Form(Differences(power), identity), queries, np.float64).entries(rows)


def _median_gamma(points: Rows, power: float) -> float:
    rows = sample(points, _MEDIAN_ROWS)
    distances = powered_distances(rows, rows, power)[np.triu(np.ones((rows.shape[0],) * 2, bool))]
    distances = distances[distances > 0]
    if len(distances):
        median = np.median(distances)
    else:  # nearly all rows are one row: the few others set the scale
        total, count = reduce_rows("median-distance", partial(_spread, rows[:1], power), points)
        median = total / count if count else 1.0
    if not 1e-300 < median < 1e300:
        raise InputError(
            "The distances between the points leave float64's range. Scale the features."
        )
    return float(1 / median)


def _spread(row: Any, power: float, block: Any) -> tuple[float, int]:
    distances = powered_distances(block, row, power)
    return distances.sum(), int(np.count_nonzero(distances))
