"""Weka's ARFF: declarations that name the columns, and then rows much as in CSV.

SciPy's reader refuses string columns and accents, holds the whole file, and names no lines.
"""

import re

from dkernel.errors import InputError
from dkernel.tables.cells import tidy
from dkernel.tables.delimited import DelimitedSource, first_lines
from dkernel.tables.dialect import Dialect
from dkernel.tables.heading import Heading
from dkernel.tables.input_file import InputFile
from dkernel.tables.source import ReadOptions, TableSource

_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)


def open_arff(file: InputFile, options: ReadOptions) -> TableSource:
    names, start = [], 1
    with file.open_text() as text:
        for line in iter(lambda: file.read_line(text), ""):
            start += 1
            if line.strip().lower().startswith("@data"):
                break
            if match := _ATTRIBUTE.match(line):
                names.append(tidy("".join(match.groups(""))))
        lines = ["\n" if line.startswith("%") else line for line in first_lines(file, text)]
    head = "".join(lines).lstrip()
    if not names or not head:
        raise InputError(f"{file} has no @attribute lines, or no rows below @data. Check it.")
    if head.startswith("{"):
        raise InputError(f"{file} is sparse ARFF. Save it as plain ARFF, or as LIBSVM.")
    quote = '"' if head.count('"') > head.count("'") else "'"
    dialect = Dialect("," if "," in head else " ", quote, escape="\\", comment="%")
    rows = list(dialect.records(lines, str(file), start))
    return DelimitedSource(file, options, dialect, Heading(names, len(names), rows))
