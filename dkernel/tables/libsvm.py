"""LIBSVM's format: a label, and then ``index:value`` for each feature that is not zero."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.tables.arrays import MAX_FEATURES, ArraySource, dense_unless_wide, require_features
from dkernel.tables.input_file import InputFile
from dkernel.tables.messages import counted, listed

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK_SIZE = 1 << 22
_NUMBER = r"[+-]?(?:\d++(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_LINE = re.compile(rf"{_NUMBER}(?:\s+(?:qid|\d+):(?:{_NUMBER}|nan|inf))*+", re.IGNORECASE)


def _without_comments(lines: Iterable[str]) -> list[str]:
    return [line.partition("#")[0].strip() for line in lines]


def is_libsvm(head: str) -> bool:
    """Whether most of the first lines that have more than a label follow the format."""
    lines = _without_comments(head.split("\n", 50)[:50])
    lines = [line for line in lines if len(line.split(None, 1)) > 1]
    return 2 * len(list(filter(_LINE.fullmatch, lines))) > len(lines)


def _blocks(file: InputFile) -> Iterator[tuple[csr_array, np.ndarray]]:
    """Points and labels. Column j is the feature of index j, whether or not the file uses 0."""
    from sklearn.datasets import load_svmlight_file

    line = 1
    size = 0
    with file.open_text() as stream:
        while text := file.read_lines(stream, _BLOCK_SIZE):
            try:
                X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
            except OverflowError:
                raise InputError(
                    f"{file} has an index of 2³¹ or more, and at most {MAX_FEATURES:,} features "
                    "can be read. Renumber them."
                ) from None
            except ValueError as error:
                lines = enumerate(_without_comments(text.split("\n")), line)
                faults = ((at, each) for at, each in lines if each and not _LINE.fullmatch(each))
                places = (f"Line {at} of {file}, {listed([each])}," for at, each in faults)
                raise InputError(
                    f"{next(places, file)} is not in LIBSVM's format ({str(error).rstrip('.')}). "
                    "Give a label and then index:value pairs, in rising order."
                ) from None
            line += text.count("\n")
            size += 16 * (X.nnz + len(y))
            limits.require_memory(2 * size, f"Reading {file}", "Give fewer rows.")
            yield X, y


def open_libsvm(file: InputFile, features: Sequence[str]) -> ArraySource:
    """Features are named by their index. Those of `features` that the file never gives are zero."""
    from scipy.sparse import vstack

    blocks = list(_blocks(file))
    if not blocks:
        raise InputError(f"{file} has no rows. Give at least one.")
    known = [int(name) for name in features if name.isdecimal()]
    end = max(max(known, default=0) + 1, *(X.shape[1] for X, _ in blocks))
    start = 1 if 0 not in known and all(X.indices.all() for X, _ in blocks) else 0
    require_features(end - start, str(file))
    for X, _ in blocks:
        X.resize(X.shape[0], end)
    points = vstack([X for X, _ in blocks], format="csr")
    labels = np.concatenate([y for _, y in blocks])
    if (np.abs(labels) < 2**53).all() and (labels == np.rint(labels)).all():
        labels = labels.astype(np.int64)
    if known and len(unseen := np.setdiff1d(points.indices[points.data != 0], known)):
        warnings.warn(
            f"{file} has {counted(len(unseen), 'feature')} that the training file lacks, such as "
            f"{unseen[0]}. They play no part in distances.",
            stacklevel=2,
        )
    names = list(map(str, range(start, end)))
    source = ArraySource(file.location, dense_unless_wide(points[:, start:]), names, y=labels)
    source.own_label = "label"
    source.place = str(file)
    return source
