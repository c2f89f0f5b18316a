"""A clear refusal of inputs that scikit-learn's cross-validation cannot cut into folds."""

import inspect
import os

from dkernel import storage
from dkernel.errors import InputError

#: How many calls may lie between a function of `sklearn.model_selection` and an estimator's tags.
_DEPTH = 8


def refuse_unsplittable() -> None:
    """Raise if a search or a cross-validation up the stack was given a path or a zarr array.

    They would fail on it with an unrelated error, before any estimator sees it. All that they ask
    of an estimator first is its tags, so this is called from there. A path beside a y is refused
    even earlier, for its length.
    """
    frame = inspect.currentframe()
    for _ in range(_DEPTH):
        if frame is None:
            return
        if frame.f_globals.get("__name__", "").startswith("sklearn.model_selection."):
            X = frame.f_locals.get("X")
            if isinstance(X, str | os.PathLike) or storage.is_zarr(X):
                raise InputError(
                    "scikit-learn cannot cut a path or a zarr array into folds. Give it "
                    "dask.array.from_zarr(X) for a store, or dk.read_table(path).X for a table."
                )
        frame = frame.f_back
