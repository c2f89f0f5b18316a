"""What every estimator does with its input."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils.validation import validate_data

from dkernel.engine.credentials import restore_credentials
from dkernel.engine.labels import encode
from dkernel.engine.passes import total_weight
from dkernel.engine.results import keep
from dkernel.engine.rows import Rows
from dkernel.engine.sources import as_numbers, as_points, as_rows, require_length
from dkernel.errors import InputError


class _Private(dict):
    """Options that may hold credentials, which scikit-learn would print with the estimator."""

    def __repr__(self) -> str:
        return "{...}"


class Estimator(BaseEstimator):
    """Subclasses take `storage_options` as their last parameter, for every URL that they open."""

    #: Whether points may be a SciPy sparse matrix.
    _takes_sparse = False
    storage_options: Any

    def __setattr__(self, name: str, value: Any) -> None:
        hide = name == "storage_options" and type(value) is dict and value
        super().__setattr__(name, _Private(value) if hide else value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.storage_options:
            restore_credentials(self, self.storage_options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _points(self, X: Any) -> Rows:
        points = as_points(X, "X", self.storage_options)
        if points.sparse and not self._takes_sparse:
            raise InputError(f"{type(self).__name__} does not take sparse input. Make X dense.")
        return points

    def _match_names(self, X: Any, reset: bool) -> None:
        """Record or compare the columns' names. Other containers have none, and skip the cost."""
        if hasattr(X, "columns") or hasattr(self, "feature_names_in_"):
            import pandas as pd

            header = pd.DataFrame(columns=X.columns) if hasattr(X, "columns") else np.empty((0, 0))
            validate_data(self, header, reset=reset, skip_check_array=True, ensure_2d=False)

    def _fit_points(self, X: Any) -> Rows:
        """The training points, whose features later queries must match."""
        points = self._points(X)
        self._match_names(X, reset=True)
        self.n_features_in_ = points.shape[1]
        return points

    def _require_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    def _query_points(self, X: Any) -> Rows:
        self._require_fitted()
        self._match_names(X, reset=False)
        points = self._points(X)
        if points.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {points.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Give those that it was fitted on."
            )
        return points

    def _require_y(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")

    def _targets(self, y: Any, count: int) -> Rows:
        """One or several finite numbers for each point."""
        self._require_y(y)
        targets = as_numbers(y, "y", self.storage_options)
        require_length(targets, count, "y")
        if len(targets.shape) > 2 or targets.sparse or not targets.width:
            raise InputError(f"y has shape {targets.shape}. Give a dense vector or matrix.")
        return targets

    def _labels(self, y: Any, count: int) -> tuple[np.ndarray, Rows]:
        """The sorted classes, and each point's position among them."""
        self._require_y(y)
        labels = as_rows(y, "y", self.storage_options)
        require_length(labels, count, "y")
        if labels.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        elif len(labels.shape) > 1:
            raise InputError(f"y has shape {labels.shape}. Give one label for each point.")
        return encode(keep(labels))

    def _weights(self, sample_weight: Any, count: int) -> Rows | None:
        """A float64 weight for each point: none negative, and not all zero."""
        if sample_weight is None:
            return None
        if isinstance(sample_weight, int | float):
            sample_weight = np.full(count, sample_weight)
        weights = keep(as_numbers(sample_weight, "sample_weight", self.storage_options, np.float64))
        if weights.shape != (count,):
            raise InputError(f"sample_weight has shape {weights.shape}, but {(count,)} is needed.")
        if not total_weight(weights):
            raise InputError("sample_weight is all zero. Give at least one non-zero weight.")
        return weights
