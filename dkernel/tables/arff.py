"""Weka's ARFF: declarations that name the columns, and then rows much as in CSV.

SciPy's reader refuses string columns and accents, holds the whole file, and names no lines.
"""

import re

from dkernel.errors import InputError
from dkernel.storage import Location
from dkernel.tables.cells import tidy
from dkernel.tables.delimited import DelimitedSheet, first_lines
from dkernel.tables.dialect import Dialect
from dkernel.tables.files import open_text
from dkernel.tables.heading import Heading
from dkernel.tables.sheet import Request, Sheet

_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)


def open_arff(location: Location, request: Request) -> Sheet:
    names, start = [], 1
    with open_text(location, request.encoding) as file:
        for line in iter(file.readline, ""):
            start += 1
            if line.strip().lower().startswith("@data"):
                break
            if match := _ATTRIBUTE.match(line):
                names.append(tidy("".join(match.groups(""))))
        lines = ["\n" if line.startswith("%") else line for line in first_lines(file)]
    head = "".join(lines).lstrip()
    if not names or not head:
        raise InputError(f"{location} has no @attribute lines, or no rows below @data. Check it.")
    if head.startswith("{"):
        raise InputError(f"{location} is sparse ARFF. Save it as plain ARFF, or as LIBSVM.")
    quote = '"' if head.count('"') > head.count("'") else "'"
    dialect = Dialect("," if "," in head else " ", quote, escape="\\", comment="%")
    rows = list(dialect.records(lines, str(location), start))
    return DelimitedSheet(location, request, dialect, Heading(names, len(names), rows))
