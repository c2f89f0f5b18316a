"""A command's DATA as a table or a matrix, and the report of how it was read."""

from dataclasses import asdict
from typing import Any

from dkernel.cli.options import Job, Reading
from dkernel.cli.report import Report
from dkernel.errors import InputError
from dkernel.tables.dominance import BY_UNITS, warn_of_dominance
from dkernel.tables.messages import counted, listed
from dkernel.tables.read import open_table
from dkernel.tables.source import Purpose, ReadOptions
from dkernel.tables.table import Table

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_CODED = {
    "category": "categories, with a feature for each value",
    "boolean": "booleans, as 0 and 1",
    "date": "dates, as days since 1970",
}


def read_options(
    reading: Reading, job: Job, purpose: Purpose = "show", columns: bool = True
) -> ReadOptions:
    """Without `columns`, only what concerns the text: queries take their columns from DATA."""
    if reading.no_label and reading.label is not None:
        raise InputError("--label and --no-label contradict each other. Give only one.")
    chosen: dict[str, Any] = {
        "label": False if reading.no_label else reading.label,
        "id": reading.id,
        "drop": reading.drop or (),
        "features": reading.features or (),
        "categories": reading.categories or (),
        "sheet": reading.sheet,
    }
    return ReadOptions(
        missing=reading.missing,
        header=reading.header,
        separator=_SEPARATORS.get(reading.separator or "", reading.separator),
        decimal=reading.decimal,
        encoding=reading.encoding,
        storage_options=job.storage_options,
        purpose=purpose,
        **(chosen if columns else {}),
    )


def _columns(names: list[str]) -> str:
    return listed(names) if len(names) < 7 else f"{listed(names[:3])}, ..., {listed(names[-1:])}"


def _describe_codings(report: Report, table: Table) -> None:
    codings = {table.header[at]: table.codings[at] for at in sorted(table.codings)}
    for kind, words in _CODED.items():
        if names := [name for name, coding in codings.items() if coding.kind == kind]:
            report.say(f"    {words}: {listed(names)}")
    report.facts["categories"] = {
        name: each.levels for name, each in codings.items() if each.levels
    }


def check_units(table: Table, metric: str = "euclidean") -> None:
    """Warn if the distance is nearly all one feature's."""
    if metric in BY_UNITS and not table.scaling:
        remedy = "Add --scale standard, or leave it out with --drop or --id."
        warn_of_dominance(table.X, table.columns, remedy)


def describe_table(report: Report, table: Table, role: str = "Data") -> None:
    n, features = table.X.shape
    facts = {"path": table.place, "n": n, "n_features": features, "dropped_rows": table.dropped}
    facts |= {"features": table.columns, "label": table.label, "id": table.id}
    facts |= {"imputed_values": table.imputed, "passed_over": table.passed_over}
    report.facts |= facts if role == "Data" else {role.lower(): facts}
    report.say(f"{role}: {table.place}, {counted(n, 'row')} × {counted(features, 'feature')}")
    if role == "Data":
        report.say(f"  features: {_columns(table.columns)}")
        _describe_codings(report, table)
        for name in filter({"id", "Id", "ID"}.__contains__, table.columns):
            report.say(f"    {name!r} is among them (--id {name} carries it through instead)")
    if table.label is not None or role == "Data":
        hint = " (--no-label makes it a feature)" if table.label in ("y", "Y") else ""
        label = "none" if table.label is None else listed([table.label])
        report.say(f"  label: {label}{hint if table.label in table.header else ''}")
    if table.id is not None:
        report.say(f"  id: {listed([table.id])}")
    if table.dropped:
        report.say(f"  left out for missing values: {counted(table.dropped, 'row')}")
    if table.imputed:
        whose = "" if role == "Data" else " from the training table"
        report.say(f"  filled in{whose}: {counted(table.imputed, 'missing value')}")
    for name, reason in table.passed_over.items():
        report.say(f"  not used: {listed([name])}, since {reason}")
    if table.scaling and role == "Data":
        report.say(f"  scaled: {table.scaling.method}", scaling=asdict(table.scaling))
    report.mark()


def open_data(report: Report, data: str, reading: Reading, scale: str | None, job: Job) -> Table:
    table = open_table(data, read_options(reading, job), scale)
    describe_table(report, table)
    return table


def open_queries(
    report: Report, queries: str | None, like: Table, reading: Reading, job: Job
) -> Table | None:
    if queries is None:
        return None
    table = open_table(queries, read_options(reading, job, columns=False), like=like)
    describe_table(report, table, "Queries")
    return table


def metric_keywords(metric: str, p: float, scale: str | None) -> dict[str, Any]:
    if metric == "haversine" and scale:
        raise InputError(
            "--scale would move the points on the globe, and so give wrong distances with "
            "--metric haversine. Leave it out."
        )
    if p != 2 and metric != "minkowski":
        raise InputError("--p belongs to another metric. Add --metric minkowski.")
    return {"metric": metric, "p": p}
