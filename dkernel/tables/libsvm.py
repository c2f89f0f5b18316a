"""LIBSVM's format: a label, and then ``index:value`` for each feature that is not zero."""

import io
import re
from collections.abc import Iterable

import numpy as np

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.tables.arrays import MOST_FEATURES, ArraySource, dense_unless_wide
from dkernel.tables.input_file import InputFile
from dkernel.tables.messages import listed
from dkernel.tables.source import TableSource

_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_LINE = re.compile(rf"{_NUMBER}(?:\s+(?:qid|\d+):(?:{_NUMBER}|nan|inf))*", re.IGNORECASE)


def _content(lines: Iterable[str]) -> Iterable[tuple[int, str]]:
    stripped = enumerate((line.partition("#")[0].strip() for line in lines), 1)
    return ((number, line) for number, line in stripped if line)


def is_libsvm(lines: list[str]) -> bool:
    pairs = [line for _, line in _content(lines[:50]) if len(line.split(None, 1)) > 1]
    return 2 * sum(bool(_LINE.fullmatch(line)) for line in pairs) > len(pairs)


def open_libsvm(source: InputFile, columns: list[str] | None) -> TableSource:
    """Features are named by their index. Those of `columns` that the file never gives are zero."""
    from sklearn.datasets import load_svmlight_file

    location = source.location
    with source.open_text() as file:
        data = io.BytesIO()
        while lines := source.read_lines(file, 1 << 22):
            data.write(lines.encode())
            limits.require_memory(4 * data.tell(), f"Reading {location}", "Give fewer rows.")
        data.seek(0)
        try:
            X, y = load_svmlight_file(data, zero_based=True)
        except OverflowError:
            raise InputError(
                f"{location} has an index of 2³¹ or more, and at most {MOST_FEATURES:,} features "
                "can be read. Renumber them."
            ) from None
        except ValueError as error:
            file.seek(0)
            faults = (pair for pair in _content(file) if not _LINE.fullmatch(pair[1]))
            where = next((f"Line {at} of {location}, {listed([line])}," for at, line in faults), "")
            raise InputError(
                f"{where or location} is not in LIBSVM's format ({str(error).rstrip('.')}). Give a "
                "label and then index:value pairs, in rising order."
            ) from None
    known = [int(name) for name in columns or () if name.isdecimal()]
    start = 0 if 0 in known or not X.indices.all() else 1
    X.resize(X.shape[0], max(X.shape[1], max(known, default=0) + 1))
    names = list(map(str, range(start, min(X.shape[1], MOST_FEATURES + 1))))
    labels = y.astype(np.int64) if (np.abs(y) < 2**53).all() and (y == np.rint(y)).all() else y
    result = ArraySource(location, dense_unless_wide(X[:, start:]), names, y=labels)
    result.own_label = "label"
    return result
