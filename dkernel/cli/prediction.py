"""What `classify` and `regress` share: their tables and their two methods."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from dkernel.cli.options import Job, Reading
from dkernel.cli.prediction_options import NeighborOptions
from dkernel.cli.report import Report
from dkernel.errors import InputError

if TYPE_CHECKING:
    from dkernel.engine.rows import Rows
    from dkernel.learning.regression import Regression
    from dkernel.neighbors.metrics import Metric
    from dkernel.neighbors.model import NeighborsModel
    from dkernel.tables.table import Table

#: The most rows on which k and the scaling are chosen.
_TRIAL_ROWS = 10_000
#: The most features that a report lists.
_LISTED = 10


class Tables(NamedTuple):
    training: Table[Rows]
    labels: Rows
    queries: Table[Rows] | None
    #: If the tables are matrices: whether of distances or of similarities.
    metric: Metric | None = None

    @property
    def asked(self) -> Table[Rows]:
        return self.queries or self.training


def open_tables(
    report: Report,
    data: str,
    queries: str | None,
    method: str,
    scale: str | None,
    neighbors: NeighborOptions,
    reading: Reading,
    job: Job,
    purpose: Literal["classify", "regress"],
) -> Tables:
    from dkernel.cli.squares import open_searched
    from dkernel.engine.persist import persist

    scale = None if scale == "none" else scale
    table, others, _, metric = open_searched(
        report, data, queries, scale, neighbors, reading, job, purpose
    )
    if metric and method != "neighbors":
        raise InputError("DATA is a matrix, which only --method neighbors takes. Add that.")
    if metric and metric.signed and neighbors.weights == "distance":
        raise InputError("--weights distance needs distances, but DATA holds similarities.")
    if table.y is None:
        raise InputError(
            f"{table.place} has no label column. Choose one with --label, by its name or its "
            "position: --label -1 is the last." + (" Or give --labels FILE." if metric else "")
        )
    return Tables(table, persist(table.y), others, metric)


def require_truth(tables: Tables) -> None:
    if tables.asked.y is None:
        raise InputError(
            f"--plot sets predictions against the truth, but {tables.asked.place} has no label. "
            "Leave out --queries to plot DATA's own rows."
        )


def by_neighbors(
    report: Report,
    tables: Tables,
    role: Literal["labels", "targets"],
    scale: str | None,
    options: NeighborOptions,
) -> tuple[NeighborsModel, Rows]:
    """The model and its predictions, with k and the scaling chosen unless they were given."""
    from dkernel.cli.inputs import check_units
    from dkernel.neighbors.model import fit_neighbors
    from dkernel.tables.dominance import BY_UNITS
    from dkernel.tables.scaling import measure_scaling

    keywords = options.check("neighbors", scale)
    points = tables.training.X
    queries = tables.queries.X if tables.queries else None
    candidates = [points]
    name = tables.metric.name if tables.metric else options.metric
    if scale is None and name in BY_UNITS and not points.sparse and points.width > 1:
        scaling = measure_scaling(points, "standard")
        candidates.append(scaling.apply(points))
    if tables.metric:
        keywords["metric"] = tables.metric
    elif len(points) > 1 and (options.k is None or len(candidates) > 1):
        scales, best = _choose(candidates, role, tables.labels, keywords, options.count)
        if options.k is None:
            keywords["n_neighbors"] = best
        if scales:
            points = candidates[1]
            queries = None if queries is None else scaling.apply(queries)
            line = "Scaled: standard, chosen by leave-one-out error (--scale none overrules it)"
            report.say(line, scaling=asdict(scaling))
    if points is tables.training.X and not tables.metric:
        check_units(tables.training, name)
    keywords[role] = tables.labels
    model = fit_neighbors(points, **keywords)
    chosen = "" if options.count else ", chosen by leave-one-out error"
    how = "Mean:" if role == "targets" else f"Vote: {len(model.classes):,} classes,"
    report.say(
        f"{how} k = {model.k}{chosen} ({name})",
        method="neighbors",
        k=model.k,
        metric=name,
    )
    return model, model.predict(queries)


def _choose(
    candidates: list[Rows], role: str, labels: Rows, keywords: dict[str, Any], count: int | None
) -> tuple[bool, int]:
    """Whether the last form of the points errs less than the first beyond chance, and its k."""
    from dkernel.engine.passes import sample
    from dkernel.engine.rows import ArrayRows
    from dkernel.neighbors.model import fit_neighbors

    rows = min(len(labels), _TRIAL_ROWS)
    keywords = keywords | {"n_neighbors": "cv", role: ArrayRows(sample(labels, rows))}
    models = [
        fit_neighbors(ArrayRows(sample(each, rows), checked=True), **keywords)
        for each in candidates
    ]

    def loss(model: NeighborsModel) -> float:
        assert model.losses is not None
        return model.losses[min(count or model.k, len(model.losses)) - 1]

    raw = loss(models[0])
    scaled = loss(models[-1])
    # About the standard error of the difference: of counts of errors, or of sums of squares.
    chance = math.sqrt((raw + scaled) / rows) if role == "labels" else raw * math.sqrt(2 / rows)
    scales = bool(raw - scaled > chance)
    return scales, models[-1 if scales else 0].k


def describe_kernel(report: Report, table: Table[Rows], model: Regression) -> None:
    """How it was solved, and the features that mattered."""
    alpha = float(model.alphas[0])
    report.facts |= {"method": "kernel", "solver": model.solver, "alpha": alpha}
    if model.learnt is None:
        report.say(f"Kernel: rbf, gamma {model.gamma:.4g}, alpha {alpha:.3g}", gamma=model.gamma)
        return
    kernel = model.learnt.kernel
    solved = {
        "full": "on all rows",
        "neighbors": f"on each row's {model.learnt.n_neighbors} nearest",
        "landmarks": f"on {len(model.landmark_indices):,} landmarks",
    }
    nu = kernel.kernel.nu
    report.say(
        f"Kernel: learnt, nu {nu:g}, alpha {alpha:.3g}, solved {solved[model.solver]}", nu=nu
    )
    assert kernel.importances is not None and kernel.length_scales is not None
    shares = kernel.importances.tolist()
    scales = kernel.length_scales.tolist()
    report.facts["importances"] = dict(zip(table.columns, shares, strict=True))
    report.facts["length_scales"] = dict(zip(table.columns, scales, strict=True))
    order = sorted(range(len(shares)), key=shares.__getitem__, reverse=True)
    rows = [[table.columns[at], round(100 * shares[at], 1), scales[at]] for at in order[:_LISTED]]
    report.table(["feature", "importance, %", "length scale"], rows)


def kernel_rows(report: Report, tables: Tables, model: Regression, std: bool = False) -> list[Rows]:
    """The model's results for the queries, or else for each of DATA's rows from the others."""
    if tables.queries:
        return model.rows(tables.queries.X, std)
    if model.learnt:
        return model.left_out_rows(len(tables.labels), std)
    report.say("With so many sparse features, each row's own label is part of its prediction.")
    return model.rows(tables.training.X, std)


def heading(tables: Tables, fitted: bool, measure: str) -> str:
    """The name of a measure of the predictions. They are `fitted` if no row was left out."""
    if tables.queries:
        return measure[0].upper() + measure[1:]
    return f"{'Training' if fitted else 'Leave-one-out'} {measure}"
