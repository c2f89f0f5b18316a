"""A fixed number of features whose inner products approximate a matrix."""

from dataclasses import dataclass

import numpy as np

from dkernel.engine.inputs import require_features
from dkernel.engine.passes import take
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.approximate import approximate, require_core_fits
from dkernel.lowrank.core import NotSemidefinite
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.resolution import resolution
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset
from dkernel.parameters import RandomState, integer

#: scikit-learn's default number of features.
_COMPONENTS = 100


@dataclass(frozen=True, eq=False)
class NystroemFit:
    features: FeatureMap
    #: The landmarks' rows, unless the caller gave their points.
    indices: np.ndarray | None
    #: What `features` takes for the matrix's own rows.
    inputs: Rows


def _of_points(matrix: Matrix, points: Rows, tol: float | None) -> tuple[Subset, FeatureMap]:
    if not matrix.kernel or tol is not None:
        raise InputError('landmarks cannot be used with tol, or with kernel="precomputed".')
    require_core_fits(len(points))
    indices = np.arange(len(points))
    landmarks = Subset(indices, take(points, indices))
    require_features(points, matrix.feature_inputs(landmarks).shape[1], "landmarks")
    with one_blas_thread():
        try:
            return landmarks, FeatureMap.of_core(matrix, landmarks)
        except NotSemidefinite as error:
            raise InputError(f"{error} Or leave landmarks out, to have them selected.") from None


def fit_nystroem(
    matrix: Matrix,
    n_components: int | None,
    tol: float | None,
    method: str,
    points: Rows | None,
    random_state: RandomState,
) -> NystroemFit:
    """From selected landmarks, or from the caller's `points`. `Nystroem` has the parameters."""
    count = None if n_components is None else integer("n_components", n_components)
    if points is not None:
        landmarks, features = _of_points(matrix, points, tol)
        width = len(landmarks)
    else:
        if tol is None:
            count = count or _COMPONENTS
        result = approximate(matrix, count, None, tol, method, random_state)
        features = result.features
        landmarks = Subset(result.indices, features.landmarks)
        width = min(count, matrix.shape[0]) if count and tol is None else result.rank

    inputs = matrix.feature_inputs(landmarks)
    if lost := resolution(matrix.kernel, inputs, landmarks.points):
        lost.require_directions()
    indices = landmarks.indices if points is None else None
    return NystroemFit(features.padded(width), indices, inputs)
