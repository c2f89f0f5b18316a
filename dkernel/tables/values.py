"""Arrow arrays of text, as numbers and as labels."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkernel.tables.cells import MINUS, MISSING, NAN_PATTERN, THOUSANDS_MARKS, number_pattern, tidy
from dkernel.tables.source import LabelType, as_text


def _as_mask(flags: pa.BooleanArray) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def matches(cells: pa.StringArray, pattern: str) -> np.ndarray:
    return _as_mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


@cache
def _as_array(marks: frozenset[str]) -> pa.StringArray:
    return pa.array(sorted(marks))


def _is_missing(cells: pa.StringArray, marks: frozenset[str] = MISSING) -> np.ndarray:
    return _as_mask(pc.is_in(cells, _as_array(marks)))


def are_words(cells: pa.StringArray, decimal: str | None) -> np.ndarray:
    """Which cells are neither numbers nor missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return ~(matches(cells, f"{number_pattern(decimal)}|{NAN_PATTERN}") | _is_missing(cells))


def _bytes_of(cells: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """The cells' bytes, one after another, and where in them each cell starts and the last ends."""
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return np.frombuffer(data, np.uint8)[edges[0] : edges[-1]], edges - edges[0]


def _need_respelling(cells: pa.StringArray, decimal: str | None) -> np.ndarray:
    """Which cells are empty, or hold more than digits, signs, an e and the decimal mark.

    Comparing bytes takes a tenth of the time of matching the grammar, which few cells then need.
    """
    data, edges = _bytes_of(cells)
    usual = data - ord("0") < 10
    for character in "+-eE" + (decimal or "."):
        usual |= data == ord(character)
    found = edges[1:] == edges[:-1]
    if not usual.all():
        found[np.searchsorted(edges, np.flatnonzero(~usual), "right") - 1] = True
    return found


def _respelled(cells: pa.StringArray, decimal: str | None) -> pa.StringArray:
    """Without padding or thousands marks. A missing cell becomes "nan", and any word "word"."""
    cells = pc.utf8_trim_whitespace(cells)
    missing = _is_missing(cells)
    if not missing.all():
        plain = pc.replace_substring_regex(cells, f"[{THOUSANDS_MARKS[decimal]}]", "")
        cells = pc.if_else(
            are_words(cells, decimal), "word", pc.replace_substring(plain, MINUS, "-")
        )
    return pc.if_else(missing, "nan", cells)


def to_numbers(cells: pa.StringArray, decimal: str | None) -> np.ndarray:
    """Correctly rounded floats, with NaN for a missing cell. A word raises `pa.ArrowInvalid`."""
    if (_bytes_of(cells)[0] == ord(" ")).any():
        cells = pc.ascii_trim_whitespace(cells)
    unusual = _need_respelling(cells, decimal)
    if unusual.any():
        cells = pc.replace_with_mask(cells, unusual, _respelled(cells.filter(unusual), decimal))
    if decimal == ",":
        data, edges = _bytes_of(cells)
        data = np.where(data == ord(","), np.uint8(ord(".")), data)
        cells = pa.StringArray.from_buffers(len(cells), pa.py_buffer(edges), pa.py_buffer(data))
    return cells.cast(pa.float64()).to_numpy()


def distinct_cells(cells: pa.DictionaryArray, marks: frozenset[str]) -> list[str | None]:
    """The dictionary without padding, and with None for the `marks` of a missing value."""
    distinct = pc.utf8_trim_whitespace(cells.dictionary).to_pylist()
    return [None if cell in marks else cell for cell in distinct]


def _narrowest_type(cells: pa.StringArray, decimal: str | None) -> LabelType:
    """The first of int, float and str that keeps labels apart. "007" is a code, not a number."""
    if matches(cells, "-?(0|[1-9][0-9]{0,14})").all():  # the usual case, and the quickest to tell
        return int
    if not matches(cells, number_pattern(decimal)).all() or matches(cells, "0[0-9].*").any():
        return str
    numbers = to_numbers(cells, decimal)
    inexact = np.abs(numbers) >= 2**53
    if np.isinf(numbers).any() or matches(cells.filter(inexact), "[+-]?[0-9]+").any():
        return str
    return float if inexact.any() or (numbers % 1).any() else int


def to_labels(
    cells: pa.DictionaryArray, decimal: str | None, least: LabelType, marks: frozenset[str]
) -> tuple[np.ndarray, np.ndarray, LabelType]:
    """The labels, which of them are missing, and their type: `least`, or a wider one if need be."""
    codes = cells.indices.to_numpy()
    distinct = pc.utf8_trim_whitespace(cells.dictionary)
    missing = _is_missing(distinct, marks)
    needed = str if least is str else _narrowest_type(distinct.filter(~missing), decimal)
    label_type = max(least, needed, key=(int, float, str).index)
    if label_type is str:
        labels = as_text([tidy(cell) for cell in distinct.to_pylist()])
    else:
        labels = np.nan_to_num(to_numbers(distinct, decimal)).astype(label_type)
    return labels[codes], missing[codes], label_type
