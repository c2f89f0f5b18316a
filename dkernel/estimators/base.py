"""What every estimator does with its input."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from dkernel.engine import limits
from dkernel.engine.credentials import restore_credentials
from dkernel.engine.inputs import (
    as_numbers,
    as_points,
    as_rows,
    numeric_columns,
    require_length,
    together,
)
from dkernel.engine.passes import total_weight
from dkernel.engine.persist import persist_together, pin
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.engine.snapshots import snapshot
from dkernel.engine.threads import limit_threads
from dkernel.errors import InputError
from dkernel.estimators.splitting import refuse_unsplittable
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.public import Data, StorageOptions
from dkernel.matrices.stored import StoredMatrix
from dkernel.tables.dominance import BY_UNITS, warn_of_dominance
from dkernel.tables.points import is_table, query_points, training_points
from dkernel.tables.template import Template

E = TypeVar("E")
P = ParamSpec("P")
R = TypeVar("R")
_UNITS_REMEDY = 'Drop it, or scale the features, as dk.read_table(path, scale="standard") does.'


class _Private(dict):
    """Options that may hold credentials, which scikit-learn would print with the estimator."""

    def __repr__(self) -> str:
        return "{...}"


class LeftOut:
    """A fitted attribute of scikit-learn's that has no meaning here, and what to use instead."""

    def __init__(self, remedy: str) -> None:
        self.remedy = remedy

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: object, owner: type) -> Self:
        if estimator is None:
            return self
        raise AttributeError(f"dkernel's {owner.__name__} has no {self.name}: {self.remedy}")


def _n_jobs_limit(estimator: object) -> AbstractContextManager:
    n_jobs = getattr(estimator, "n_jobs", None)
    if not isinstance(n_jobs, int | np.integer | None) or n_jobs == 0:
        raise InputError(f"n_jobs must be a whole number other than 0, or None, not {n_jobs!r}.")
    return limit_threads(None if n_jobs is None else int(n_jobs))


def within_n_jobs(method: Callable[Concatenate[E, P], R]) -> Callable[Concatenate[E, P], R]:
    """Run on no more threads than the estimator's `n_jobs`, if it has one."""

    @wraps(method)
    def call(self: E, /, *arguments: P.args, **options: P.kwargs) -> R:
        with _n_jobs_limit(self):
            return method(self, *arguments, **options)

    return call


def all_or_nothing(method: Callable[Concatenate[E, P], R]) -> Callable[Concatenate[E, P], R]:
    """Fit an unfitted twin, and take over its attributes in one step only if that succeeds.

    It keeps within `n_jobs`.
    """

    @wraps(method)
    def fit(self: E, /, *arguments: P.args, **options: P.kwargs) -> R:
        twin = object.__new__(type(self))
        earlier = vars(self).get("_fitted_names", ())
        given = {name: value for name, value in vars(self).items() if name not in earlier}
        vars(twin).update(given)
        with _n_jobs_limit(self):
            result = method(twin, *arguments, **options)
        vars(twin)["_fitted_names"] = (*vars(twin).keys() - given, "_fitted_names")
        self.__dict__ = vars(twin)
        return cast(R, self) if result is twin else result

    return fit


class Estimator(BaseEstimator):
    """Subclasses take `storage_options` as their last parameter, for every URL that they open."""

    #: Whether points may be a SciPy sparse matrix.
    _takes_sparse = False
    #: Whether the fitted model reads its training data again.
    _holds_data = True
    #: Whether the fit finds each feature's scale, so that units do not matter.
    _weighs_features = False
    #: How the training table became features, if X was more than an array of numbers.
    _template: Template | None = None
    storage_options: StorageOptions

    def __setattr__(self, name: str, value: Any) -> None:
        hide = name == "storage_options" and type(value) is dict and value
        super().__setattr__(name, _Private(value) if hide else value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.storage_options:
            restore_credentials(self, self.storage_options)

    def __sklearn_tags__(self) -> Tags:
        refuse_unsplittable()
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _points(self, X: Data) -> Rows:
        if isinstance(X, Matrix):
            if not self.__sklearn_tags__().input_tags.pairwise:
                raise InputError(
                    f"X is a matrix, but {type(self).__name__} expects points. Give points, or set "
                    'its kernel or metric to "precomputed".'
                )
            return X.column_rows(np.arange(X.shape[1]), X.dtype)
        points = as_points(X, "X", self.storage_options)
        if points.sparse and not self._takes_sparse:
            raise InputError(f"{type(self).__name__} does not take sparse input. Make X dense.")
        return points

    def _match_names(self, X: Data, reset: bool) -> None:
        """Record or compare the columns' names. Other containers have none, and skip the cost."""
        columns = None if isinstance(X, Matrix) else getattr(X, "columns", None)
        if columns is not None or hasattr(self, "feature_names_in_"):
            import pandas as pd

            header = np.empty((0, 0)) if columns is None else pd.DataFrame(columns=columns)
            validate_data(self, header, reset=reset, skip_check_array=True, ensure_2d=False)

    def _training(
        self,
        X: Data,
        y: Data | None = None,
        sample_weight: Data | None = None,
        read_y: Callable | None = None,
    ) -> tuple[Rows, Any, Rows | None]:
        """`_paired` inputs, whose features later queries must match."""
        points, y, template = training_points(X, y, self.storage_options)
        if template:
            self._adopt_template(template)
        else:
            self._match_names(X, reset=True)
        inputs = self._paired(points, y, sample_weight, read_y, self._holds_data)
        self._adopt_width(inputs[0].shape[1])
        by_units = getattr(self, "metric", "euclidean") in (*BY_UNITS, None)
        if template and by_units and not self._weighs_features:
            warn_of_dominance(inputs[0], template.columns, _UNITS_REMEDY)
        return inputs

    def _adopt_width(self, features: int) -> None:
        """scikit-learn counts the columns that were given, of which one may be several features."""
        self._width = features
        self.n_features_in_ = len(self._template.sources) if self._template else features

    def _adopt_template(self, template: Template) -> None:
        self._template = template
        if template.named:
            self.feature_names_in_ = np.array(template.sources, object)

    def _matched(self, X: Data, y: Data | None = None) -> tuple[Data, Any]:
        """Queries with the training features, and their y if it names a column of their file."""
        like = self._template
        names = getattr(self, "feature_names_in_", None)
        if like is None and names is not None and is_table(X, self.storage_options):
            like = Template.of_numbers(names.tolist(), "the training table")
        points, y, template = query_points(X, like, y, self.storage_options)
        if not (like or template or isinstance(X, Rows)):
            self._match_names(X, reset=False)
        return points, y

    def _training_matrix(self, X: Data) -> Matrix:
        """A square matrix in any container. Nothing may read it once the fit is over."""
        self._match_names(X, reset=True)
        if not isinstance(X, Matrix):
            rows = as_rows(numeric_columns(X, "X"), "X", self.storage_options)
            if rows.array is not None:
                rows = as_points(rows)
            X = StoredMatrix(rows.replace(borrowed=False))
        self._adopt_width(X.shape[1])
        return X

    def _held(self, name: str, rows: Rows) -> Rows:
        """A result for the training rows: computed now, unless it is lazy or large."""
        if rows.array is None and (rows.lazy or rows.nbytes > limits.KEPT_BYTES):
            return rows
        return ArrayRows(collect(name, rows)[0], lazy=rows.lazy)

    def _paired(
        self, X: Data, y: Data, sample_weight: Data | None, read_y: Callable | None, hold: bool
    ) -> tuple[Rows, Any, Rows | None]:
        """The points, `read_y` of y, and the weights. To `hold`, they stay as they are now."""
        given = together(X=numeric_columns(X, "X"), y=y, sample_weight=sample_weight)
        points = self._points(given[0])
        inputs = {
            "X": points,
            "y": read_y(given[1], len(points)) if read_y else None,
            "sample_weight": self._weights(given[2], len(points)),
        }
        present = {name: rows for name, rows in inputs.items() if rows is not None}
        if hold:
            if getattr(self, "metric", None) == "precomputed":  # held as a stored matrix is
                present["X"] = snapshot(points, "X", copy_large=False, kept=False)
            present = {name: snapshot(rows, name) for name, rows in present.items()}
        else:
            present["X"] = points.replace(borrowed=False)
        from_dask = [name for name, rows in present.items() if rows.volatile]
        kept = (pin if hold else persist_together)([present[name] for name in from_dask])
        present.update(zip(from_dask, kept, strict=True))
        weights = present.get("sample_weight")
        if weights is not None and not total_weight(weights):
            raise InputError("sample_weight is all zero. Give at least one non-zero weight.")
        return present["X"], present.get("y"), weights

    def _require_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            name = type(self).__name__
            raise NotFittedError(f"This {name} instance is not fitted yet. Call `fit` first.")

    def _query_points(self, X: Data) -> Rows:
        self._require_fitted()
        points = self._points(self._matched(X)[0])
        if points.shape[1] != self._width:
            raise InputError(
                f"X has {points.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self._width} features as input. Give those that it was fitted on."
            )
        return points

    def _require_y(self, y: Data) -> None:
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")

    def _targets(self, y: Data, count: int) -> Rows:
        """One or several finite numbers for each point."""
        self._require_y(y)
        targets = as_numbers(y, "y", self.storage_options)
        require_length(targets, count, "y")
        if len(targets.shape) > 2 or targets.sparse or not targets.width:
            raise InputError(f"y has shape {targets.shape}. Give a dense vector or matrix.")
        return targets

    def _labels(self, y: Data, count: int) -> Rows:
        """A label of any type for each point."""
        self._require_y(y)
        labels = as_rows(y, "y", self.storage_options)
        require_length(labels, count, "y")
        if labels.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=5)
        elif len(labels.shape) > 1 and not self.__sklearn_tags__().target_tags.multi_output:
            raise InputError(f"y has shape {labels.shape}. Give one label for each point.")
        if len(labels.shape) > 2 or labels.sparse or not labels.width:
            raise InputError(f"y has shape {labels.shape}. Give a dense vector or matrix.")
        return labels

    def _weights(self, sample_weight: Data | None, count: int) -> Rows | None:
        """A float64 weight for each point."""
        if sample_weight is None:
            return None
        if isinstance(sample_weight, int | float):
            sample_weight = np.full(count, sample_weight)
        weights = as_numbers(sample_weight, "sample_weight", self.storage_options, np.float64)
        if weights.shape != (count,):
            raise InputError(f"sample_weight has shape {weights.shape}, but {(count,)} is needed.")
        return weights
