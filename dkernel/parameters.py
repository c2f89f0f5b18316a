"""Checks of the user's parameters, whose errors name the parameter and what it may be."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

from dkernel.errors import InputError

if TYPE_CHECKING:
    import numpy as np

RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"


def _refusal(name: str, value: object, allowed: str, alternative: str | None) -> InputError:
    allowed += f", or {alternative}" if alternative else ""
    return InputError(f"{name} must be {allowed}, not {value!r}.")


def integer(name: str, value: Any, least: int = 1, alternative: str | None = None) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or int(value) < least:
        raise _refusal(name, value, f"a whole number of at least {least}", alternative)
    return int(value)


def integers(
    name: str, value: Any, count: int, least: int = 1, alternative: str | None = None
) -> list[int]:
    """A whole number for each of `count` features, from one for all of them or one for each."""
    value = value.tolist() if hasattr(value, "tolist") else value
    values = value if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise _refusal(name, value, f"one number, or {count}: one for each feature", alternative)
    return [integer(name, each, least, alternative) for each in values]


def number(
    name: str, value: Any, sign: str | None = "positive", alternative: str | None = None
) -> float:
    """A finite float that is "positive", "non-negative" or, with None, of any sign."""
    finite = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not finite or (sign and value < 0) or (sign == "positive" and value == 0):
        raise _refusal(name, value, f"a {sign or 'finite'} number", alternative)
    return float(value)


def one_of(name: str, value: Any, choices: Collection, alternative: str | None = None) -> Any:
    if not isinstance(value, str | Real | None) or value not in choices:
        raise _refusal(name, value, f"one of {', '.join(map(repr, choices))}", alternative)
    return value


def seed(random_state: RandomState) -> int:
    """A seed from an integer, a NumPy generator of either kind, or None for a fresh one."""
    import numpy as np

    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return integer("random_state", random_state, 0, "a NumPy generator or None")
