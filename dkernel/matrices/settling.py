"""From the user's kernel parameters to a kernel, choosing γ from the data where asked."""

from functools import partial
from typing import Any

import numpy as np

from dkernel.backend.arrays import magnitudes
from dkernel.backend.cpu.exact import UNDERFLOW
from dkernel.backend.cpu.geometry import Differences
from dkernel.backend.cpu.pairs import Form, Pairs
from dkernel.backend.cpu.sparse import SparsePairs
from dkernel.backend.cpu.tile import identity
from dkernel.engine.passes import reduce_rows, sample
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.matrices.kernels import FORMS, AnyKernel, Kernel, UserKernel, require_euclidean
from dkernel.parameters import integer, number, one_of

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
        gamma = number("gamma", gamma, alternative='"median"')
        if not 1e-300 <= gamma <= 1e300:
            raise InputError(
                f"gamma={gamma:g} suits distances beyond float64's range. Scale the features."
            )
        return Kernel(name, gamma, **options)
    if gamma is None or name == "polynomial":  # scikit-learn's default
        return Kernel(name, 1 / points.shape[1], **options)
    return Kernel(name, _median_gamma(points, 1 if name == "laplacian" else 2), **options)


def powered_distances(rows: Any, queries: Any, power: float) -> np.ndarray:
    """Σ|x − y|ᵖ for each pair, from direct differences in float64. Only copies give zero."""
    if not (isinstance(rows, np.ndarray) and isinstance(queries, np.ndarray)):
        assert power == 2
        return SparsePairs(queries).squared_distances(rows)
    distances = _differences(rows, queries, power)
    # Points can differ by less than 1e-162, whose square is zero, only in values about as small.
    if power == 2 and min(magnitudes(each)[0] for each in (rows, queries)) < 1e-140:
        distances[(distances == 0) & (_differences(rows, queries, 1) > 0)] = UNDERFLOW
    return distances


def _differences(rows: np.ndarray, queries: np.ndarray, power: float) -> np.ndarray:
    return Pairs(Form(Differences(power), identity), queries, np.float64).entries(rows)


@np.errstate(over="ignore")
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
