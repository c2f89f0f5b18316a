"""The parts of a saved approximation, as arrays and attributes."""

from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine.inputs import is_sparse
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.errors import StoreError
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.selection import Selection
from dkernel.matrices.kernels import FunctionKernel, Kernel, KernelFunction, kernel_from_json
from dkernel.matrices.subset import Subset

KIND = "lowrank"
_SPARSE = "data", "indices", "indptr"


def arrays(selection: Selection, features: FeatureMap) -> dict[str, Rows]:
    parts = {
        "indices": selection.landmarks.indices,
        "weights": selection.weights,
        "coefficients": features.coefficients,
    }
    if features.signs is not None:
        parts["signs"] = features.signs
    if is_sparse(landmarks := features.landmarks):
        parts |= {f"landmarks_{name}": getattr(landmarks, name) for name in _SPARSE}
    elif landmarks is not None:
        parts["landmarks"] = landmarks
    return {name: ArrayRows(part) for name, part in parts.items()}


def attributes(features: FeatureMap) -> dict[str, Any]:
    kernel = features.kernel and (features.kernel.to_json() or "function")
    count = None if features.landmarks is None else features.landmarks.shape[1]
    return {"kernel": kernel, "n_features": count, "magnification": features.magnification}


def load(store: storage.Store, function: KernelFunction | None) -> tuple[Selection, FeatureMap]:
    """All but the factor. `function` stands in for a kernel that could not be saved."""
    try:
        selection, features = _read(store, function)
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(f"a part is missing or malformed ({error})") from error
    factor = store.arrays["factor"]
    indices = selection.landmarks.indices
    count = len(indices)
    found: list[tuple | None] = [
        indices.shape,
        selection.weights.shape,
        features.coefficients.shape,
    ]
    wanted: list[tuple | None] = [(count,), (count,), (count, *factor.shape[1:])]
    if features.signs is not None:
        found.append(features.signs.shape)
        wanted.append(factor.shape[1:])
    if store.attrs["kernel"]:
        found.append(getattr(features.landmarks, "shape", None))
        wanted.append((count, store.attrs.get("n_features")))
    if found != wanted or len(factor.shape) != 2:
        raise _damaged(f"its arrays have the shapes {found}, where {wanted} would agree")
    return selection, features


def _damaged(evidence: str) -> StoreError:
    return StoreError(f"The saved approximation is damaged: {evidence}. Write it again.")


def _read(store: storage.Store, function: KernelFunction | None) -> tuple[Selection, FeatureMap]:
    parts = {
        name: array.read(slice(0, array.shape[0]))
        for name, array in store.arrays.items()
        if name != "factor"
    }
    landmarks = parts.get("landmarks")
    if "landmarks_data" in parts:
        from scipy.sparse import csr_array

        shape = len(parts["indices"]), store.attrs["n_features"]
        landmarks = csr_array(tuple(parts[f"landmarks_{name}"] for name in _SPARSE), shape=shape)
        landmarks.check_format()
    kernel: Kernel | None = None
    if isinstance(saved := store.attrs["kernel"], dict):
        kernel = kernel_from_json(saved)
    elif saved and function:
        kernel = FunctionKernel(function)
    coefficients = np.ascontiguousarray(parts["coefficients"], np.float64)
    features = FeatureMap(
        kernel, landmarks, coefficients, store.attrs["magnification"], parts.get("signs")
    )
    return Selection(Subset(parts["indices"], landmarks), parts["weights"]), features
