"""A command's DATA as a square matrix, and whether that holds similarities or distances."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dkernel.cli.inputs import check_units, describe_table, open_queries, read_options
from dkernel.cli.options import Job, KernelChoice, Reading
from dkernel.cli.places import Unit, on_the_globe
from dkernel.cli.prediction_options import NeighborOptions
from dkernel.cli.report import Report
from dkernel.engine.passes import sample_positions
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.stored import StoredMatrix
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.precomputed import DISTANCES, SIMILARITIES
from dkernel.tables.read import table_from
from dkernel.tables.source import Purpose
from dkernel.tables.square import open_either, square_from, with_labels
from dkernel.tables.table import Table

#: The rows that show which kind of matrix it is, and the least correlation that decides it.
_SURVEYED, _CLEAR = 256, 0.1


def open_points_or_matrix(
    report: Report,
    data: str,
    declared: bool,
    reading: Reading,
    scale: str | None,
    job: Job,
    purpose: Purpose = "show",
    labels: str | None = None,
) -> tuple[Table[Rows], bool]:
    """DATA, and whether it is a matrix: if `declared` so, or if it can be nothing else.

    A matrix is the table's X, and its ids are the names of its rows if they have any. `labels` is
    the file that has a matrix's labels, if that is not `data` itself.
    """
    options = read_options(reading, job, purpose)
    apart = labels not in (None, data)
    own = (
        replace(read_options(reading, job, columns=False), sheet=reading.sheet)
        if apart
        else options
    )
    source, evident = open_either(data, own)
    if not (declared or evident):
        table = table_from(source, options, scale)
        describe_table(report, table)
        return table, False
    table = square_from(source, own, labelled=purpose != "show" and not apart)
    if labels and apart:
        table = with_labels(table, labels, replace(options, sheet=None))
    n = len(table.X)
    named = "" if table.ids is None else ", with names"
    report.say(f"Matrix: {table.place}, {n:,} × {n:,}{named}", path=table.place, n=n)
    if table.label is not None:
        report.say(f"  label: {table.label!r}", label=table.label)
    report.mark()
    return table, True


def _resemblance(entries: np.ndarray) -> float:
    """The correlation between an entry and the likeness of its two rows elsewhere.

    Close points relate alike to all others. So it is positive for similarities, and negative for
    distances.
    """
    others = ~np.eye(len(entries), dtype=bool)
    entries = np.where(others, entries - entries[others].mean(), 0)
    entries /= np.abs(entries).max() or 1
    squares = entries**2
    lengths = squares.sum(axis=1)
    # Σ (Wᵢₗ − Wⱼₗ)² over l other than i and j
    gaps = lengths[:, None] + lengths - 2 * entries @ entries.T - squares - squares.T
    with np.errstate(invalid="ignore", divide="ignore"):
        return -np.corrcoef(entries[others], gaps[others])[0, 1]


def holds_distances(report: Report, matrix: Matrix, distances: bool | None) -> bool:
    """As the user says. Otherwise only a zero diagonal leaves a doubt, which the entries settle."""
    how = ""
    if distances is None:
        rows = matrix.subset(sample_positions(matrix.shape[0], _SURVEYED))
        entries = matrix.block(rows, rows)
        distances = not entries.diagonal().any() and entries.min() >= 0
        if distances:
            resemblance = _resemblance(entries) if len(entries) > 4 else 0
            if not abs(resemblance) > _CLEAR:
                raise InputError(
                    "The matrix's diagonal is zero, and its entries do not show whether they are "
                    "distances or similarities. Add --distances or --similarities."
                )
            distances = resemblance < 0
            how = f" (judged so; --{'similarities' if distances else 'distances'} overrules it)"
    kind = "distances" if distances else "similarities"
    report.say(f"  entries: {kind}{how}", entries=kind)
    report.mark()
    return bool(distances)


def stored_matrix(table: Table[Rows], scale: str | None, *options: object) -> StoredMatrix:
    """`options` are those that only points can take, and are refused if any is given."""
    if scale or any(options):
        raise InputError(
            "DATA is already a similarity matrix, or one of distances, so options for its kernel, "
            "metric or scale cannot apply. Leave them out, or give the points."
        )
    return StoredMatrix(table.X)


def given_metric(
    report: Report, table: Table[Rows], distances: bool | None, scale: str | None, *options: object
) -> Metric:
    """For the neighbours of a matrix's rows. The `options` are as for `stored_matrix`."""
    matrix = stored_matrix(table, scale, *options)
    return DISTANCES if holds_distances(report, matrix, distances) else SIMILARITIES


class Searched(NamedTuple):
    """The rows among which neighbours are sought, and those that seek them if they are others."""

    table: Table[Rows]
    queries: Table[Rows] | None
    unit: Unit
    #: If the tables are matrices: whether of distances or of similarities.
    metric: Metric | None


def open_searched(
    report: Report,
    data: str,
    queries: str | None,
    scale: str | None,
    options: NeighborOptions,
    reading: Reading,
    job: Job,
    purpose: Purpose = "show",
) -> Searched:
    declared = options.precomputed or bool(options.labels) or options.distances is not None
    table, square = open_points_or_matrix(
        report, data, declared, reading, scale, job, purpose, options.labels
    )
    metric = None
    if square:
        metric = given_metric(
            report, table, options.distances, scale, options.metric != "euclidean"
        )
    others = open_queries(report, queries, table, reading, job)
    table, others, unit = on_the_globe(report, options.metric, table, others, options.angles)
    if metric and metric.signed:
        unit = Unit(-1, "", "similarities", "similarity")
    return Searched(table, others, unit, metric)


def open_matrix(
    report: Report,
    data: str,
    precomputed: bool,
    reading: Reading,
    scale: str | None,
    choice: KernelChoice,
    job: Job,
) -> tuple[Table[Rows], Matrix]:
    """A `KernelMatrix` of the points in DATA, or a `StoredMatrix` if DATA is one."""
    matrix: Matrix
    keywords = choice.keywords()
    table, square = open_points_or_matrix(report, data, precomputed, reading, scale, job)
    if square:
        matrix = stored_matrix(table, scale, keywords)
        report.facts["gamma"] = matrix.gamma
        return table, matrix
    points = table.X
    matrix = KernelMatrix(points, **keywords)
    if table.scaling or table.codings:
        matrix.template = table.template()
    name = choice.kernel or "rbf"
    check_units(table, "cosine" if name == "cosine" else "euclidean")
    gamma = "" if matrix.gamma is None else f", gamma {matrix.gamma:.4g}"
    report.say(f"Kernel: {name}{gamma}", kernel=name, gamma=matrix.gamma)
    if points.shape[0] == points.shape[1] > 1:
        report.say("  DATA is square. If it holds similarities, add --precomputed.")
    report.mark()
    return table, matrix
