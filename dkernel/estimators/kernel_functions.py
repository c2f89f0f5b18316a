"""scikit-learn's kernels that have no class here, as functions of two blocks of rows."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from dkernel.backend.entries import Block
from dkernel.engine.passes import take
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.matrices.kernels import KERNELS, KernelFunction
from dkernel.parameters import number, one_of

#: The parameters that each takes. A polynomial is among them only if its degree is not whole.
_BORROWED = {
    "sigmoid": ("gamma", "coef0"),
    "chi2": ("gamma",),
    "additive_chi2": (),
    "polynomial": ("gamma", "degree", "coef0"),
}


def _table(kernel: str | Callable, rows: Block, queries: Block, **parameters: float) -> np.ndarray:
    from sklearn.metrics import pairwise_kernels

    try:
        return pairwise_kernels(rows, queries, kernel, **parameters)
    except (TypeError, ValueError) as error:
        name = getattr(kernel, "__name__", kernel)
        raise InputError(f"The kernel {name!r} failed on these points: {error}") from error


def _result_shape(function: Callable, first: Block, second: Block) -> tuple[int, ...] | None:
    try:
        return np.shape(function(first, second))
    except Exception:  # Whatever it raises, it does not take these.
        return None


def _takes_rows(function: Callable, points: Rows) -> bool:
    """Whether it is scikit-learn's kind, of two rows. One that takes both is given blocks."""
    # Sizes that differ from each other and from the width, so that no product fits by chance.
    few, more = [size for size in (2, 3, 4) if size != points.shape[1]][:2]
    block = take(points, np.zeros(1, int))[[0] * more]
    if _result_shape(function, block[:few], block) == (few, more):
        return False
    row = block[:1] if points.sparse else block[0]
    return _result_shape(function, row, row) in ((), (1,), (1, 1))


def usable_kernel(
    kernel: str | KernelFunction,
    points: Rows,
    kernel_params: dict[str, Any] | None,
    **parameters: float | str | None,
) -> str | KernelFunction:
    """A name that `KernelMatrix` knows, or a function of two blocks.

    The `parameters` are gamma, degree and coef0.
    """
    if callable(kernel):
        bound = partial(kernel, **kernel_params) if kernel_params else kernel
        return partial(_table, bound) if _takes_rows(bound, points) else bound
    if kernel_params:
        raise InputError(
            "kernel_params is for a kernel function. Give a named kernel's parameters as "
            "gamma, coef0, degree and nu."
        )
    if kernel in ("auto", "precomputed"):
        return kernel
    names = {**KERNELS, **_BORROWED}
    name = one_of("kernel", "polynomial" if kernel == "poly" else kernel, names, "a function")
    degree = parameters["degree"]
    fractional = isinstance(degree, Real) and degree % 1 != 0
    if name not in _BORROWED or (name == "polynomial" and not fractional):
        return name
    given = {
        key: number(key, parameters[key], None if key == "coef0" else "positive")
        for key in _BORROWED[name]
        if parameters[key] not in (None, "median", "auto")
    }
    return partial(_table, name, **given)
