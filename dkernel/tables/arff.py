"""Weka's ARFF: declarations that name the columns, and then rows much as in CSV.

SciPy's reader refuses string columns and accents, holds the whole file, and names no lines.
"""

import re

from dkernel.errors import InputError
from dkernel.tables.cells import tidy
from dkernel.tables.delimited import DelimitedSource
from dkernel.tables.input_file import MAX_LINE, InputFile
from dkernel.tables.layout import Layout
from dkernel.tables.parser import Dialect, Excerpt, records_of
from dkernel.tables.source import ReadOptions

_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)


def open_arff(file: InputFile, options: ReadOptions) -> DelimitedSource:
    names = []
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
                names.append(tidy("".join(match.groups(""))))
        head = re.sub(r"(?m)^%.*", "", file.read_head(stream))
    if not names or not head.strip():
        raise InputError(f"{file} has no @attribute lines, or no rows below @data. Check it.")
    if head.lstrip().startswith("{"):
        raise InputError(f"{file} is sparse ARFF. Save it as plain ARFF, or as LIBSVM.")
    quote = '"' if head.count('"') > head.count("'") else "'"
    dialect = Dialect("," if "," in head else " ", quote, escape="\\", comment="%")
    rows = records_of(Excerpt(head.encode(), str(file), start), dialect)
    return DelimitedSource(file, Layout(dialect, names, len(names), rows), options)
