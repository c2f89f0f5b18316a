"""The parts of a saved approximation, as arrays and attributes."""

from typing import Any

import numpy as np

from dkernel import storage
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.engine.sources import is_sparse
from dkernel.lowrank.entries import Sample
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.selection import Selection
from dkernel.matrices.kernels import AnyKernel, Kernel, UserKernel, to_json

KIND = "lowrank"
_SPARSE = "data", "indices", "indptr"


def arrays(selection: Selection, features: FeatureMap) -> dict[str, Rows]:
    parts = {
        "indices": selection.landmarks.indices,
        "weights": selection.weights,
        "coefficients": features.coefficients,
    }
    if is_sparse(landmarks := features.landmarks):
        parts |= {f"landmarks_{name}": getattr(landmarks, name) for name in _SPARSE}
    elif landmarks is not None:
        parts["landmarks"] = landmarks
    return {name: ArrayRows(part) for name, part in parts.items()}


def attributes(features: FeatureMap) -> dict[str, Any]:
    kernel = features.kernel and (to_json(features.kernel) or "function")
    count = None if features.landmarks is None else features.landmarks.shape[1]
    return {"kernel": kernel, "n_features": count, "magnification": features.magnification}


def load(store: storage.Store, function: Any) -> tuple[Selection, FeatureMap]:
    """All but the factor. `function` stands in for a kernel that could not be saved."""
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
    kernel: AnyKernel | None = None
    if isinstance(saved := store.attrs["kernel"], dict):
        kernel = Kernel(**saved)
    elif saved and function:
        kernel = UserKernel(function)
    coefficients = np.ascontiguousarray(parts["coefficients"])
    features = FeatureMap(kernel, landmarks, coefficients, store.attrs["magnification"])
    return Selection(Sample(parts["indices"], landmarks), parts["weights"]), features
