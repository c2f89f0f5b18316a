"""The search for as few columns as reach a given error: a secant method on a bracket."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from dkernel.errors import AccuracyWarning
from dkernel.lowrank.lowrank import LowRank

_START = 16
#: The log of the error falls about linearly in this power of the number of columns.
_POWER = 0.25
#: The search ends once a count that falls short is within this ratio of one that does not.
_CLOSE = 1.08
#: The most trials that are set aside as unlucky.
_RETRIES = 2
_NARROW = (
    "The kernel is probably too narrow for the data, which leaves the matrix close to the "
    "identity: lower gamma, or scale the features so that no one of them dominates."
)
_FLAT = (
    "The matrix's eigenvalues fall slowly, as those of noise, rounding, a sparse graph or a narrow "
    "kernel do: raise tol, or ask for a rank."
)


def _next_count(errors: dict[int, float], tol: float, short: int, enough: int | None) -> int:
    """Where the secant through the nearest two trials reaches a little under `tol`."""
    other = enough or max((count for count in errors if count < short), default=0)
    if not other or not short:
        return enough // 2 if enough else 3 * short
    slope = math.log(max(errors[other], 1e-300) / errors[short]) / (other**_POWER - short**_POWER)
    step = math.log(tol / errors[short]) / slope if slope < 0 else math.inf
    guess = math.ceil(min(1.03 * (short**_POWER + step) ** (1 / _POWER), 4 * short))
    guess = max(guess, short + 1, math.floor(short * _CLOSE))
    return min(guess, math.ceil(enough / _CLOSE), enough - 1) if enough else guess


def _was_unlucky(short: int, enough: int, margin: float) -> bool:
    """Whether the trial that fell short was probably a poor draw, so that fewer columns may do.

    A few more columns lowered the error to `margin` × tol. They seldom halve it, unless they
    complete the matrix's rank, and then it falls a hundredfold or more.
    """
    return _START < short < enough and 0.01 < margin < 0.5


def fewest_columns(
    build: Callable[[int], tuple[LowRank, float]], tol: float, cap: int, n: int
) -> LowRank:
    """The smallest approximation whose error is within `tol`, of at most `cap` columns.

    `build` gives the approximation from so many columns, and the top of its error's interval.
    """
    errors: dict[int, float] = {}
    short = 0  # The most columns that are known to fall short.
    enough = None  # The fewest that are known to suffice.
    retries = _RETRIES
    count = min(_START, cap)
    while True:
        trial, errors[count] = build(count)
        if errors[count] <= tol:
            best = trial
            enough = trial.n_columns
            errors[enough] = errors[count]
        else:
            short = count
            if not enough and errors[count] <= min(errors.values()):
                best = trial

        if not enough:
            if count == cap or trial.n_columns < count:
                break
        elif enough <= max(short + 1, math.ceil(short * _CLOSE)):
            if not (retries and _was_unlucky(short, enough, errors[enough] / tol)):
                break
            retries -= 1
            del errors[short]
            short = max((each for each in errors if each < short), default=0)
        count = min(_next_count(errors, tol, short, enough), cap)
    _warn(best, tol, cap, bool(enough), n)
    return best


def _warn(best: LowRank, tol: float, cap: int, met: bool, n: int) -> None:
    columns = best.n_columns
    if met and 2 * columns <= n:
        return
    error = best.estimate_error().value
    computed = best.features.kernel is not None
    cause = _NARROW if computed else _FLAT
    cannot_grow = best.rank < cap or cap == n
    message = f"tol={tol:g} was not reached: the error is {error:.3g} with {columns} columns. "
    if met:
        message = f"tol={tol:g} took {columns} of the {n} columns, so little is saved. {cause}"
    elif error < 1e-5 and (cannot_grow or error < 10 * np.finfo(best.dtype).eps):
        message += f"What is left is about the rounding of {best.dtype}: raise tol."
    elif error > 0.05:
        message += f"{cause} Otherwise allow more than {cap} columns."
    elif computed:
        message += f"Allow more than {cap} columns, raise tol, lower gamma or scale the features."
    else:
        message += f"Allow more than {cap} columns, or raise tol."
    warnings.warn(message, AccuracyWarning, stacklevel=4)
