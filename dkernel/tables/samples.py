"""The data sets that ship with scikit-learn, as ``sample:NAME``."""

from dkernel.errors import InputError
from dkernel.tables.arrays import ArraySource

PREFIX = "sample:"
SAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "linnerud", "wine")


def open_sample(path: str) -> ArraySource:
    name = path.removeprefix(PREFIX).lower().replace("-", "_")
    if name not in SAMPLES:
        choices = ", ".join(PREFIX + sample for sample in SAMPLES)
        raise InputError(f"There is no sample set {path!r}. Choose one of {choices}.")
    from sklearn import datasets

    sample = getattr(datasets, f"load_{name}")()
    names = list(map(str, sample.feature_names))
    if sample.target.ndim > 1:
        return ArraySource(PREFIX + name, sample.data, names)
    labels = sample.target_names[sample.target] if "target_names" in sample else sample.target
    source = ArraySource(PREFIX + name, sample.data, names, y=labels)
    source.own_label = "target"
    return source
