"""The data sets that ship with scikit-learn, as ``sample:NAME``."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dkernel.errors import InputError
from dkernel.tables.arrays import ArraySource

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


def _loaded(name: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
    from sklearn import datasets

    sample = getattr(datasets, f"load_{name}")()
    coded = sample.target.ndim == 1 and "target_names" in sample
    labels = sample.target_names[sample.target] if coded else sample.target
    return sample.data, labels, list(map(str, sample.feature_names))


def open_sample(path: str) -> ArraySource:
    name = path.removeprefix(PREFIX).lower().replace("-", "_")
    if name not in SAMPLES:
        choices = ", ".join(PREFIX + sample for sample in SAMPLES)
        raise InputError(f"There is no sample set {path!r}. Choose one of {choices}.")
    X, labels, names = _digits() if name == "digits" else _loaded(name)
    if labels.ndim > 1:
        return ArraySource(PREFIX + name, X, names)
    source = ArraySource(PREFIX + name, X, names, y=labels)
    source.own_label = "target"
    return source
