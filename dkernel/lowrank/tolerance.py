"""The search for as few columns as reach a given error."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from dkernel.errors import AccuracyWarning
from dkernel.lowrank.lowrank import LowRank

_START = 16
#: The log of the error falls about linearly in this power of the number of columns.
_BEND = 0.25
#: The search ends once a count that falls short is within this ratio of one that does not.
_CLOSE = 1.08
_REMEDY = (
    "The kernel is probably too narrow for the data, which leaves the matrix close to the "
    "identity: lower gamma, or scale the features so that no one of them dominates."
)


def _next_count(errors: dict[int, float], tol: float, short: int, enough: int | None) -> int:
    """Where a curve through the nearest two trials reaches a little under `tol`."""
    other = enough or max((count for count in errors if count < short), default=0)
    if not other or not short:
        return enough // 2 if enough else 3 * short
    slope = math.log(max(errors[other], 1e-300) / errors[short]) / (other**_BEND - short**_BEND)
    step = math.log(tol / errors[short]) / slope if slope < 0 else math.inf
    guess = math.ceil(min(1.03 * (short**_BEND + step) ** (1 / _BEND), 4 * short))
    guess = max(guess, short + 1, math.floor(short * _CLOSE))
    return min(guess, math.ceil(enough / _CLOSE), enough - 1) if enough else guess


def fewest_columns(build: Callable[[int], LowRank], tol: float, cap: int, n: int) -> LowRank:
    """The smallest approximation whose error is, at the top of its interval, within `tol`."""
    errors: dict[int, float] = {}
    short, enough, count, doubts = 0, None, min(_START, cap), 2
    while True:
        trial = build(count)
        errors[count] = trial.estimate_against(tol).high
        if errors[count] <= tol:
            best, enough = trial, trial.n_columns
            errors[enough] = errors[count]
        else:
            short = count
            if not enough and errors[count] <= min(errors.values()):
                best = trial
        if enough and enough <= max(short + 1, math.ceil(short * _CLOSE)):
            # A steep step means that the shorter trial was an unlucky draw, so look below it.
            # A sheer one is the matrix's rank.
            if not (doubts and _START < short < enough and tol / 100 < errors[enough] < tol / 2):
                break
            del errors[short]
            doubts, short = doubts - 1, max((each for each in errors if each < short), default=0)
        if not enough and (count == cap or trial.n_columns < count):
            break
        count = min(_next_count(errors, tol, short, enough), cap)
    _warn(best, tol, cap, bool(enough), n)
    return best


def _warn(best: LowRank, tol: float, cap: int, met: bool, n: int) -> None:
    columns = best.n_columns
    if met and 2 * columns <= n:
        return
    error = best.estimate_error().value
    message = f"tol={tol:g} was not reached: the error is {error:.3g} with {columns} columns. "
    if met:
        message = f"tol={tol:g} took {columns} of the {n} columns, so little is saved. {_REMEDY}"
    elif error < 1e-5 and (best.rank < cap or cap == n or error < 10 * np.finfo(best.dtype).eps):
        message += f"What is left is about the rounding of {best.dtype}: raise tol."
    elif error > 0.05:
        message += f"{_REMEDY} Otherwise allow more than {cap} columns."
    else:
        message += f"Allow more than {cap} columns, raise tol, lower gamma or scale the features."
    warnings.warn(message, AccuracyWarning, stacklevel=4)
