"""Weka's ARFF: declarations that name the columns, and then rows much as in CSV.

SciPy's reader refuses string columns, accents and sparse rows, holds the whole file, and names no
lines. So Arrow's parser cuts the rows into cells.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.tables.arrays import dense_unless_wide
from dkernel.tables.cells import BOOLEANS, tidy
from dkernel.tables.codings import Coding
from dkernel.tables.dates import to_days
from dkernel.tables.delimited import DelimitedSource
from dkernel.tables.input_file import MAX_LINE, InputFile
from dkernel.tables.layout import Layout
from dkernel.tables.messages import listed
from dkernel.tables.parser import Dialect, Excerpt, records_of
from dkernel.tables.source import Block, ColumnRoles, ReadOptions, TableSource, as_text
from dkernel.tables.values import are_words, matches, to_labels, to_numbers

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_LEVEL = re.compile(rf"\s*({_QUOTED}|[^,}}]*?)\s*(,|}}.*)")
_DIALECT = Dialect(",", "'", "\\", "%", other_quote='"', missing=frozenset(["", "?"]))
_JAVA_DATE = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'T'": "T"}
_BLOCK_SIZE = 1 << 21


class _Attribute(NamedTuple):
    name: str
    #: In lower case: "numeric", "real", "integer", "string", "date", or "nominal".
    type: str
    #: The values of a nominal one, or the format of a date.
    details: list[str]


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text


def _attribute(name: str, declaration: str) -> _Attribute:
    name = tidy(_unquoted(name))
    if declaration.startswith("{"):
        levels = [_unquoted(level) for level, _ in _LEVEL.findall(declaration[1:])]
        return _Attribute(name, "nominal", levels)
    type = re.split(r"\W", declaration.lower())[0]
    formats = re.findall(rf"^\s*({_QUOTED}|[^\s%]+)", declaration[len(type) :])
    return _Attribute(name, type, list(map(_unquoted, formats)))


def _declare(source: TableSource, attributes: list[_Attribute]) -> None:
    """The header overrules whatever the first rows suggest."""
    judged = source.codings
    source.text = {}
    source.codings = {}
    for at, (_, type, details) in enumerate(attributes):
        values = {level.lower() for level in details}
        is_last = at == len(attributes) - 1
        if type == "date":
            format = details[0] if details else "ISO8601"
            format = re.sub("|".join(_JAVA_DATE), lambda part: _JAVA_DATE[part[0]], format)
            source.codings[at] = judged.get(at) or Coding("date", formats=(format,))
            if len(source.codings[at].formats) > 1:
                source.codings[at] = Coding("date", formats=(format,))
        elif type == "nominal" and values in ({"0", "1"}, BOOLEANS.keys()) and not is_last:
            source.codings[at] = Coding("boolean")
        elif type in ("nominal", "string"):
            source.text[at] = type
        elif type == "relational":
            source.unusable[at] = type
    source.usual_label = len(attributes) - 1  # Weka's class


def open_arff(file: InputFile, options: ReadOptions) -> TableSource:
    attributes = []
    start = 1
    size = 0
    with file.open_text() as stream:
        while line := file.read_line(stream):
            start += 1
            size += len(line) + 8  # so that empty lines count for something too
            if size > MAX_LINE:
                raise InputError(f"{file} has no @data line near its start. Check it.")
            if line.strip().lower().startswith("@data"):
                break
            if match := _ATTRIBUTE.match(line):
                attributes.append(_attribute(*match.groups()))
        head = re.sub(r"(?m)^[ \t]*%.*", "", file.read_head(stream))
    if not attributes or not head.strip():
        raise InputError(f"{file} has no @attribute lines, or no rows below @data. Check it.")
    source: TableSource
    if head.lstrip().startswith("{"):
        source = _SparseSource(file, attributes, start)
    else:
        names = [attribute.name for attribute in attributes]
        dialect = replace(_DIALECT, separator="," if "," in head else " ")
        if head.count('"') > head.count("'"):  # The other kind has to be respelled.
            dialect = replace(dialect, quote='"', other_quote="'")
        rows = records_of(Excerpt(head.encode(), str(file), start), dialect)
        options = replace(options, decimal=options.decimal or ".")
        source = DelimitedSource(file, Layout(dialect, names, len(names), rows), options)
    _declare(source, attributes)
    return source


class _Entries(NamedTuple):
    """The cells that a sparse file gives, in the order of their rows."""

    rows: np.ndarray
    columns: np.ndarray
    cells: pa.LargeStringArray
    #: The line of each row.
    lines: np.ndarray


class _SparseSource(TableSource):
    """Rows such as ``{0 1.5, 7 red}``. What is left out is 0, or a nominal column's first value."""

    named = True

    def __init__(self, file: InputFile, attributes: list[_Attribute], start: int) -> None:
        super().__init__(file, [attribute.name for attribute in attributes])
        self._attributes = attributes
        self._start = start

    def blocks(self, roles: ColumnRoles) -> Iterator[Block]:
        """One block, since all the rows decide whether it stays sparse."""
        from scipy.sparse import coo_array

        entries = self._entries()
        places = np.full(len(self.names), -1)
        places[list(roles.features)] = np.arange(len(roles.features))
        # Most such files have thousands of columns of 0 and 1, which are read as numbers.
        words = [at for at in roles.codings if self._attributes[at].details != ["0", "1"]]
        words = list({*words, *roles.categories})
        wanted = (places[entries.columns] >= 0) & ~np.isin(entries.columns, words)
        parts = [(self._numbers(entries, wanted), entries.rows[wanted], entries.columns[wanted])]
        for at in words:
            values = self._values(self._column(entries, at), at, roles.codings[at])
            rows = np.flatnonzero(values)
            parts.append((values[rows], rows, np.full(len(rows), at)))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        shape = len(entries.lines), len(roles.features)
        X = coo_array((values, (rows, places[columns])), shape).tocsr()
        block = Block(dense_unless_wide(X), lines=entries.lines)
        if roles.label is not None:
            labels = pa.array(self._column(entries, roles.label), pa.string()).dictionary_encode()
            block.y, block.unlabelled, self.label_type = to_labels(
                labels, ".", self.label_type, _DIALECT.missing
            )
        if roles.ids:
            block.ids = self._column(entries, roles.ids[0])
        yield block

    def _column(self, entries: _Entries, at: int) -> np.ndarray:
        _, type, details = self._attributes[at]
        cells = np.full(len(entries.lines), details[0] if type == "nominal" else "0", object)
        given = entries.columns == at
        cells[entries.rows[given]] = as_text(
            list(map(_unquoted, entries.cells.filter(given).to_pylist()))
        )
        return cells

    def _values(self, cells: np.ndarray, at: int, coding: Coding) -> np.ndarray:
        if coding.kind == "date":
            return to_days(cells.tolist(), coding.formats[0])
        distinct, codes = np.unique(cells, return_inverse=True)
        if coding.kind == "boolean":
            truths = BOOLEANS | {"1": 1, "0": 0}
            return np.array([truths.get(cell.lower(), np.nan) for cell in distinct])[codes]
        return self.levels[at].codes(None if cell == "?" else cell for cell in distinct)[codes]

    def _numbers(self, entries: _Entries, wanted: np.ndarray) -> np.ndarray:
        cells = entries.cells.filter(wanted).cast(pa.string())
        try:
            return to_numbers(cells, ".") if len(cells) else np.empty(0)
        except pa.ArrowInvalid:
            at = np.flatnonzero(wanted)[np.argmax(are_words(cells, "."))]
        raise InputError(
            f"{listed([entries.cells[at].as_py()])} on line {entries.lines[entries.rows[at]]} of "
            f"{self.place}, in column {listed([self.names[entries.columns[at]]])}, is not a "
            "number. Mend it, or leave the column out with --drop."
        )

    def _entries(self) -> _Entries:
        (file,) = self.files
        parts = []
        line = self._start
        count = size = 0
        with file.open_text() as stream:
            for _ in range(line - 1):
                stream.readline()
            while text := file.read_lines(stream, _BLOCK_SIZE):
                parts.append(part := self._parse(text, line, count))
                line += text.count("\n")
                count += len(part.lines)
                size += 64 * (len(part.rows) + len(part.lines)) + len(text)
                limits.require_memory(size, f"Reading {file}", "Give fewer rows.")
        rows, columns, cells, lines = zip(*parts, strict=True)
        joined = np.concatenate
        return _Entries(joined(rows), joined(columns), pa.concat_arrays(cells), joined(lines))

    def _parse(self, text: str, first_line: int, first_row: int) -> _Entries:
        lines = pc.utf8_trim_whitespace(pa.array(text.split("\n")))
        kept = np.flatnonzero(~matches(lines, "(%.*)?"))
        bodies = pc.extract_regex(lines.take(kept), r"^\{\s*(?P<body>.*?)\s*\}\s*(?:%.*)?$")
        self._require(bodies.is_valid().to_numpy(False), first_line + kept)
        bodies = bodies.field("body")
        if "'" in text or '"' in text:  # A quoted cell may hold a comma.
            entry = re.compile(rf"(?:{_QUOTED}|[^,])+").findall
            lists = pa.array(list(map(entry, bodies.to_pylist())), pa.list_(pa.string()))
        else:
            lists = pc.split_pattern(pc.if_else(pc.equal(bodies, ""), None, bodies), ",")
        rows = pc.list_parent_indices(lists).to_numpy()
        pairs = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lists.flatten()), max_splits=1)
        self._require(pc.list_value_length(pairs).to_numpy() == 2, first_line + kept[rows])
        indices = pc.list_element(pairs, 0)
        sound = pc.and_(pc.ascii_is_decimal(indices), pc.less(pc.binary_length(indices), 10))
        self._require(sound.to_numpy(False), first_line + kept[rows])
        columns = indices.cast(pa.int64()).to_numpy()
        rising = (np.diff(columns, prepend=-1) > 0) | (np.diff(rows, prepend=-1) > 0)
        self._require(rising & (columns < len(self.names)), first_line + kept[rows])
        cells = pc.list_element(pairs, 1).cast(pa.large_string())
        return _Entries(first_row + rows, columns, cells, first_line + kept)

    def _require(self, sound: np.ndarray, lines: np.ndarray) -> None:
        if not sound.all():
            raise InputError(
                f"Line {lines[np.argmin(sound)]} of {self.place} is not a row of sparse ARFF. Give "
                f"{{index value, ...}}, with indices that rise from 0 to {len(self.names) - 1}."
            )
