"""The methods side by side on one matrix: their errors, their times and the best possible."""

from __future__ import annotations

import time
from collections.abc import Iterable
from copy import copy
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from dkernel.engine.results import collect
from dkernel.errors import InputError
from dkernel.lowrank.approximate import approximate, require_matrix
from dkernel.lowrank.error import frobenius
from dkernel.lowrank.methods import METHODS, method_name
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import RandomState, integer, seed

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

#: The most rows for which errors are exact.
EXACT_ROWS = 50_000
#: The most rows for which all of W's eigenvalues are computed.
SPECTRUM_ROWS = 5_000


class _Run(NamedTuple):
    relative_error: float
    squared_error: float
    seconds: float


def best_errors(matrix: Matrix) -> np.ndarray:
    """For each rank from 0 to n, the least relative Frobenius error (Eckart and Young)."""
    from scipy.linalg import eigvalsh

    (dense,) = collect("matrix", matrix.column_rows(np.arange(matrix.shape[0]), np.float64))
    values = eigvalsh(dense.T, overwrite_a=True, check_finite=False)
    tails = np.sqrt(np.cumsum(np.sort(np.append(values, 0) ** 2)))[::-1]
    return tails / (tails[0] or 1)


def _run(matrix: Matrix, count: int, rank: int | None, method: str, seed: int) -> _Run:
    start = time.perf_counter()
    result = approximate(matrix, count, rank, None, method, seed)
    seconds = time.perf_counter() - start
    if matrix.shape[0] <= EXACT_ROWS:
        residual, whole = frobenius(matrix, result.factor_rows(), result.features.signs)
        return _Run(residual / (whole or 1), residual**2, seconds)
    estimate = result.estimate_error()
    return _Run(estimate.value, estimate.absolute**2, seconds)


def _timed_scan(matrix: Matrix) -> tuple[Matrix, float]:
    """The matrix with its column norms known, and the seconds that they took."""
    for _ in range(2 if matrix.shape[0] <= EXACT_ROWS else 1):  # A short first scan is compiling.
        start = time.perf_counter()
        matrix = copy(matrix)  # without the norms of an earlier scan
        matrix.widened().probability_rows()
    return matrix, time.perf_counter() - start


def _summary(runs: list[_Run]) -> dict[str, float]:
    summary = {}
    for column in "relative_error", "squared_error":
        values = [getattr(run, column) for run in runs]
        summary[column] = float(np.median(values))
        summary[f"{column}_min"] = min(values)
        summary[f"{column}_max"] = max(values)
    return summary


def _as_list(values: T | Iterable[T], name: str) -> list[T]:
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not listed:
        raise InputError(f"{name} is empty. Give at least one.")
    return listed  # type: ignore[return-value]


def compare(
    W: Matrix,
    n_columns: int | Iterable[int] = 50,
    rank: int | None = None,
    methods: str | Iterable[str] | None = None,
    repeats: int = 10,
    random_state: RandomState = 0,
    best: bool = True,
) -> pd.DataFrame:
    """Measure each method's error and time on one matrix.

    Parameters
    ----------
    W : KernelMatrix or StoredMatrix
        A square, symmetric matrix.
    n_columns : int or list of int, default=50
        The numbers of columns to try.
    rank : int, optional
        Cut every approximation to this rank.
    methods : str or list of str, optional
        Names that `approximate` takes. By default, all.
    repeats : int, default=10
        The runs of each method that draws at random.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the first run. The others count on from it.
    best : bool, default=True
        Whether to find the best possible errors [1]_, which takes all of W's eigenvalues.

    Returns
    -------
    pandas.DataFrame
        A row for each method and number of columns:

        - `method`, `n_columns`;
        - `relative_error` and `squared_error`: medians of ‖W − W̃‖ / ‖W‖ and of ‖W − W̃‖², in the
          Frobenius norm, each with its least and greatest value under `_min` and `_max`;
        - `best_error`: the least relative error of any matrix of that rank; NaN above 5,000 rows;
        - `seconds`: the median time to select the columns and invert their core, with the scan
          for column norms where the method needs one;
        - `estimated`: true above 50,000 rows, where the errors come from `estimate_error`.

    Raises
    ------
    InputError
        If a list is empty, or `approximate` refuses the matrix or a parameter.

    See Also
    --------
    approximate : One approximation, and the methods' definitions.

    References
    ----------
    .. [1] C. Eckart and G. Young, "The approximation of one matrix by another of lower rank",
       Psychometrika 1936.

    Examples
    --------
    >>> import numpy as np
    >>> import dkernel as dk
    >>> W = dk.KernelMatrix(np.random.default_rng(0).normal(size=(300, 3)))
    >>> table = dk.compare(W, n_columns=30, repeats=3)
    >>> table.sort_values("relative_error")["method"].iloc[0]
    'adaptive'
    """
    import pandas as pd

    require_matrix(W, "compare")
    n = W.shape[0]
    first_seed = seed(random_state)
    counts = [integer("n_columns", count) for count in _as_list(n_columns, "n_columns")]
    given: list[str] = list(METHODS) if methods is None else _as_list(methods, "methods")
    names = list(map(method_name, given))
    repeats = integer("repeats", repeats)
    approximate(W, min(counts) if rank else 1, rank, method="uniform")  # It checks, and compiles.
    rank = rank and min(rank, n)
    W, scan_seconds = _timed_scan(W) if any(METHODS[name].scans for name in names) else (W, 0.0)
    floors = best_errors(W) if best and n <= SPECTRUM_ROWS else np.broadcast_to(np.nan, n + 1)

    records = []
    for name in dict.fromkeys(names):
        method = METHODS[name]
        seeds = range(first_seed, first_seed + (repeats if method.random else 1))
        for count in dict.fromkeys(min(count, n) for count in counts):
            runs = [_run(W, count, rank, name, each) for each in seeds]
            seconds = np.median([run.seconds for run in runs])
            records.append(
                {
                    "method": name,
                    "n_columns": count,
                    **_summary(runs),
                    "best_error": floors[min(rank or count, count)],
                    "seconds": seconds + scan_seconds if method.scans else seconds,
                    "estimated": n > EXACT_ROWS,
                }
            )
    return pd.DataFrame(records)
