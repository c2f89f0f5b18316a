"""A sheet of a workbook. calamine reads the cells, and their layout is judged as that of text."""

import csv
import io
import warnings
from dataclasses import replace
from datetime import timedelta

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from dkernel.errors import InputError
from dkernel.tables.delimited import DelimitedSource
from dkernel.tables.input_file import DerivedText, InputFile
from dkernel.tables.layout import judge_layout
from dkernel.tables.messages import listed
from dkernel.tables.source import ReadOptions


def _sheet_name(book: CalamineWorkbook, file: InputFile, wanted: str | int | None) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is None:
        shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        filled = (
            name for name in shown if book.get_sheet_by_name(name, load_merged_cells=False).height
        )
        first = next(filled, names[0]) if len(shown) > 1 else (shown or names)[0]
        if len(shown) > 1 and next(filled, None):
            warnings.warn(
                f"{file} has the sheets {listed(shown)}, and {listed([first])} is read. Choose "
                "another with --sheet.",
                stacklevel=2,
            )
        return first
    found = [name for name in names if name.casefold() == str(wanted).casefold()]
    if not found and str(wanted) in map(str, range(-len(names), len(names))):
        found = [names[int(wanted)]]
    if not found:
        raise InputError(
            f"{file} has no sheet {wanted!r}. Give --sheet a name ({listed(names, 20)}) or a "
            "position from 0."
        )
    return found[0]


def _cell(value: object) -> object:
    """A workbook holds every number as a float, but shows the id 7 as 7."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, str):
        return value.replace("\n", " ").replace("\r", " ")  # so that a line is a row of the sheet
    return value / timedelta(days=1) if isinstance(value, timedelta) else value


def open_workbook(file: InputFile, options: ReadOptions) -> DelimitedSource:
    with file.open_bytes() as stream, CalamineWorkbook.from_filelike(stream) as book:
        name = _sheet_name(book, file, options.sheet)
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        text = io.StringIO()
        text.write("\n" * (sheet.start or (0, 0))[0])
        rows = (map(_cell, row) for row in sheet.to_python())
        csv.writer(text, lineterminator="\n").writerows(rows)
    table = DerivedText(file, text.getvalue(), f"sheet {name!r} of {file}")
    options = replace(options, separator=",", decimal=options.decimal or ".")
    with table.open_text() as lines:
        head = table.read_head(lines)
    return DelimitedSource(table, judge_layout(head, options, str(table)), options)
