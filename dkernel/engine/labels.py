"""Labels of any type as small integers, which travel with their points."""

from functools import partial

import numpy as np

from dkernel.engine.passes import reduce_rows
from dkernel.engine.rows import ArrayRows, Positions, Rows, like, view_rows
from dkernel.errors import InputError


def _flat(labels: np.ndarray) -> np.ndarray:
    """NumPy's variable-length strings become Python's, since it searches long ones wrongly."""
    return labels.ravel().astype(object) if labels.dtype.kind == "T" else labels.ravel()


def _distinct(labels: np.ndarray, positions: np.ndarray) -> np.ndarray:
    labels = _flat(labels)
    if labels.dtype.kind == "f":
        missing = ~np.isfinite(labels)
    elif labels.dtype == object:
        import pandas as pd

        missing = pd.isna(labels)
    else:
        return np.unique(labels)
    if missing.any():
        row = positions[np.argmax(missing)]
        raise InputError(
            f"y has no label at row {row}: it is NaN, None or infinity. Drop that row."
        )
    if labels.dtype.kind == "f" and (fractional := labels != np.rint(labels)).any():
        raise InputError(
            f"Unknown label type: y is continuous, with {labels[fractional][0]} at row "
            f"{positions[np.argmax(fractional)]}. Give classes, or use a regressor, "
            "such as the command dkernel regress."
        )
    return _sorted(labels)


def _sorted(labels: np.ndarray) -> np.ndarray:
    try:
        return np.unique(np.fromiter(set(labels), object) if labels.dtype == object else labels)
    except TypeError as error:
        raise InputError(f"y mixes labels that cannot be ordered: {error}. Use one type.") from None


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _sorted(np.concatenate([first, second]))


def _codes(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if classes.dtype != object:
        return np.searchsorted(classes, _flat(labels)).astype(np.int32)
    codes = {label: code for code, label in enumerate(classes)}
    return np.fromiter(map(codes.__getitem__, _flat(labels)), np.int32)


def encode(labels: Rows) -> tuple[np.ndarray, Rows]:
    """The sorted classes, and the position of each row's label among them."""
    if labels.dtype.kind == "c":
        raise InputError("Complex data not supported: y is complex. Give real numbers or text.")
    classes = reduce_rows("find-classes", _distinct, labels, Positions(len(labels)), merge=_union)
    if labels.array is not None:
        return classes, ArrayRows(_codes(classes, labels.array))
    return classes, view_rows(partial(_codes, classes), labels, like=like(np.int32))
