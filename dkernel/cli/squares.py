"""A command's DATA as a square matrix, and whether that holds similarities or distances."""

import numpy as np

from dkernel.cli.inputs import open_data, read_options
from dkernel.cli.options import Job, KernelChoice, Reading
from dkernel.cli.report import Report
from dkernel.engine.passes import sample_positions
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.stored import StoredMatrix
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.precomputed import DISTANCES, SIMILARITIES
from dkernel.tables.square import open_square, shows_a_matrix, with_labels
from dkernel.tables.table import Table

#: The rows that show which kind of matrix it is, and the least correlation that decides it.
_SURVEYED, _CLEAR = 256, 0.1


def is_square(data: str, precomputed: bool, reading: Reading, job: Job) -> bool:
    return precomputed or shows_a_matrix(data, read_options(reading, job))


def open_square_data(
    report: Report, data: str, reading: Reading, job: Job, labels: str | None = None
) -> Table[Rows]:
    """The table's X is the matrix, and its ids are the names of its rows if they have any.

    `labels` is the file that has them, which may be `data` itself.
    """
    options = read_options(reading, job)
    if labels in (None, data):
        table = open_square(data, options, labels is not None)
    else:
        matrix = open_square(data, read_options(reading, job, columns=False))
        table = with_labels(matrix, labels, options)
    n = len(table.X)
    named = "" if table.ids is None else ", with names"
    report.say(f"Matrix: {table.place}, {n:,} × {n:,}{named}", path=table.place, n=n)
    if table.label is not None:
        report.say(f"  label: {table.label!r}", label=table.label)
    report.mark()
    return table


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
    if is_square(data, precomputed, reading, job):
        table = open_square_data(report, data, reading, job)
        matrix = stored_matrix(table, scale, keywords)
        report.facts["gamma"] = matrix.gamma
        return table, matrix
    table = open_data(report, data, reading, scale, job)
    points = table.X
    matrix = KernelMatrix(points, **keywords)
    name = choice.kernel or "rbf"
    gamma = "" if matrix.gamma is None else f", gamma {matrix.gamma:.4g}"
    report.say(f"Kernel: {name}{gamma}", kernel=name, gamma=matrix.gamma)
    if points.shape[0] == points.shape[1] > 1:
        report.say("  DATA is square. If it holds similarities, add --precomputed.")
    report.mark()
    return table, matrix
