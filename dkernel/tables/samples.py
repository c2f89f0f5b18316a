"""The data sets that ship with scikit-learn, as ``sample:NAME``."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dkernel.errors import InputError
from dkernel.tables.arrays import ArraySource
from dkernel.tables.source import TableSource

PREFIX = "sample:"
SAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "linnerud", "wine")


def _digits() -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Read from its file, because importing scikit-learn takes longer than the first example."""
    spec = find_spec("sklearn")
    assert spec and spec.origin
    path = Path(spec.origin).parent / "datasets" / "data" / "digits.csv.gz"
    values = np.loadtxt(path, delimiter=",")
    names = [f"pixel_{row}_{column}" for row in range(8) for column in range(8)]
    return values[:, :-1], values[:, -1].astype(np.int64), names


def open_sample(path: str) -> TableSource:
    name = path.removeprefix(PREFIX).lower().replace("-", "_")
    if name not in SAMPLES:
        choices = ", ".join(PREFIX + sample for sample in SAMPLES)
        raise InputError(f"There is no sample set {path!r}. Choose one of {choices}.")
    if name == "digits":
        X, y, names = _digits()
    else:
        from sklearn import datasets

        sample = getattr(datasets, f"load_{name}")()
        X, y, names = sample.data, sample.target, list(map(str, sample.feature_names))
        if y.ndim == 1 and "target_names" in sample:
            y = sample.target_names[y]
    source = ArraySource(PREFIX + name, X, names, y=y if y.ndim == 1 else None)
    source.own_label = source.own_label and "target"
    return source
