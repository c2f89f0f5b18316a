"""Dates and times in text, as days since 1970 in UTC."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

_ISO = "ISO8601"
_TIME = r"(?:[ T,]+\d\d?:\d\d.*)?"
_ISO_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d{_TIME}")
_PART = r"(?:\d{1,4}|[A-Za-z]{3,9})"
_DATE = re.compile(rf"(?=.*\d){_PART}[-/. ]{_PART}(?:[-/. ]|, )\d{{2,4}}{_TIME}")
#: pandas guesses no format for a year of two digits.
_SHORT_YEARS = "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"


def to_days(cells: Sequence[str], format: str) -> np.ndarray:
    """NaN for a cell that does not fit the format. A time without a zone is taken as UTC."""
    import pandas as pd

    times = pd.to_datetime(list(cells), format=format, errors="coerce", utc=True)
    return (times.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def date_formats(cells: Sequence[str]) -> tuple[str, ...]:
    """The formats that fit most of the cells. There are two if day and month could be swapped."""
    if 2 * len(list(filter(_ISO_DATE.fullmatch, cells))) > len(cells):
        return (_ISO,)
    dates = list(filter(_DATE.fullmatch, cells))
    if 2 * len(dates) <= len(cells):
        return ()
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings(action="ignore"):  # that the order is not the one asked for
        guesses = {guess_datetime_format(dates[0], dayfirst) for dayfirst in (False, True)}
    formats = [each for each in guesses if each and not re.match("%Y.%d", each)]
    # With points, the day comes first wherever they are used.
    formats = [each for each in formats if not each.startswith("%m.")] or list(_SHORT_YEARS)
    fitting = {each: int(np.isfinite(to_days(dates, each)).sum()) for each in sorted(formats)}
    most = max(fitting.values())
    return tuple(each for each in fitting if fitting[each] == most and 2 * most > len(cells))
