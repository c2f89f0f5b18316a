"""The methods side by side on one matrix: their errors, their times and the best possible."""

from __future__ import annotations

import time
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from dkernel.engine.results import collect
from dkernel.errors import InputError
from dkernel.lowrank.approximate import approximate, require_matrix
from dkernel.lowrank.entries import Entries
from dkernel.lowrank.error import frobenius
from dkernel.lowrank.lowrank import LowRank
from dkernel.lowrank.methods import METHODS, method_name
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import integer, seed

if TYPE_CHECKING:
    import pandas as pd

#: The most rows for which errors are exact, and for which all of W's eigenvalues are computed.
EXACT_ROWS, SPECTRUM_ROWS = 50_000, 5_000


def best_errors(matrix: Matrix) -> np.ndarray:
    """For each rank from 0 to n, the least relative Frobenius error that it allows."""
    from scipy.linalg import eigvalsh

    (dense,) = collect("matrix", matrix.column_rows(np.arange(matrix.shape[0]), np.float64))
    values = eigvalsh(dense.T, overwrite_a=True, check_finite=False)
    tails = np.sqrt(np.cumsum(np.sort(np.append(values, 0) ** 2)))[::-1]
    return tails / (tails[0] or 1)


def _errors(result: LowRank, matrix: Matrix, exact: bool) -> tuple[float, float]:
    """The relative error, and the squared absolute one."""
    if exact:
        residual, whole = frobenius(matrix, result.factor_rows())
        return residual / (whole or 1), residual**2
    estimate = result.estimate_error()
    return estimate.value, estimate.absolute**2


def _as_list(values: Any, name: str) -> list[Any]:
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not listed:
        raise InputError(f"{name} is empty. Give at least one.")
    return listed


def compare(
    W: Matrix,
    n_columns: Any = 50,
    rank: int | None = None,
    methods: Any = None,
    repeats: int = 10,
    random_state: Any = 0,
    best: bool = True,
) -> pd.DataFrame:
    """Measure each method's error and time on one matrix.

    Parameters
    ----------
    W
        A square `KernelMatrix`, or a `StoredMatrix`.
    n_columns
        A number of columns, or a list of them.
    rank
        Cut every approximation to this rank.
    methods
        Names that `approximate` takes; by default, all.
    repeats
        The runs of each method that draws at random, with the seeds from `random_state` on.
    best
        Whether to find the best possible errors, which takes all of W's eigenvalues.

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

    Examples
    --------
    >>> import dkernel as dk
    >>> W = dk.KernelMatrix(np.random.default_rng(0).normal(size=(300, 3)))
    >>> table = compare(W, n_columns=30, repeats=3)
    >>> table.sort_values("relative_error")["method"].iloc[0]
    'adaptive'
    """
    import pandas as pd

    require_matrix(W, "compare")
    n, first = W.shape[0], seed(random_state)
    counts = [integer("n_columns", count) for count in _as_list(n_columns, "n_columns")]
    names = [
        method_name(each) for each in _as_list(METHODS if methods is None else methods, "methods")
    ]
    repeats = integer("repeats", repeats)
    approximate(W, min(counts) if rank else 1, rank, method="uniform")  # checks, and compiles
    scan = 0.0
    if any(METHODS[name].scans for name in names):
        for _ in range(2 if n <= EXACT_ROWS else 1):  # a short scan's first time is all compiling
            start = time.perf_counter()
            W = copy(W)  # without the norms of an earlier scan, so that this one can be timed
            Entries(W).probabilities()
            scan = time.perf_counter() - start
    floors = best_errors(W) if best and n <= SPECTRUM_ROWS else np.broadcast_to(np.nan, n + 1)
    records = []
    for name in dict.fromkeys(names):
        for count in dict.fromkeys(min(count, n) for count in counts):
            runs = []
            for turn in range(repeats if METHODS[name].random else 1):
                start = time.perf_counter()
                result = approximate(W, count, rank and min(rank, n), None, name, first + turn)
                seconds = time.perf_counter() - start + scan * METHODS[name].scans
                runs.append((*_errors(result, W, n <= EXACT_ROWS), seconds))
            relative, squared, times = np.transpose(runs)
            record: dict[str, Any] = {"method": name, "n_columns": count}
            for column, values in {"relative_error": relative, "squared_error": squared}.items():
                record[column] = np.median(values)
                record[f"{column}_min"], record[f"{column}_max"] = values.min(), values.max()
            record["best_error"] = floors[min(rank or count, count)]
            records.append(record | {"seconds": np.median(times), "estimated": n > EXACT_ROWS})
    return pd.DataFrame(records)
