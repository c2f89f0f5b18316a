"""dkernel neighbors"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from dkernel.cli.options import (
    Data,
    Distances,
    Job,
    Metric,
    Out,
    Power,
    Precomputed,
    Queries,
    Reading,
    Scale,
    option,
)
from dkernel.cli.places import Angles, Unit
from dkernel.cli.prediction_options import NeighborOptions
from dkernel.errors import InputError

if TYPE_CHECKING:
    from dkernel.cli.report import Report
    from dkernel.cli.results import Output
    from dkernel.engine.rows import Rows
    from dkernel.neighbors.model import NeighborsModel
    from dkernel.tables.table import Table


def neighbors(
    data: Data,
    queries: Queries = None,
    k: Annotated[int | None, option("K", "The number of neighbours (5).", "-k", min=1)] = None,
    radius: Annotated[
        float | None, option("R", "List all pairs within this distance instead.")
    ] = None,
    recall: Annotated[
        float, option("SHARE", "The share of the true neighbours to find. 1 is exact.")
    ] = 1,
    metric: Metric = "euclidean",
    p: Power = 2,
    angles: Angles = None,
    precomputed: Precomputed = False,
    distances: Distances = None,
    out: Out = None,
    scale: Scale = None,
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Find each point's nearest neighbours, or all pairs within a distance.

    Without --queries, each row of DATA is searched for among the other rows. Rows are numbered
    from 0, as they stand in their file. DATA may be what `dkernel index` wrote.

    \b
    Examples:
      dkernel neighbors train.csv --queries new.csv -k 3 --out nearest.csv
      dkernel neighbors shops.csv --metric haversine --radius 0.05 --out duplicates.csv
      dkernel neighbors similarities.zarr --precomputed -k 10 --out nearest.csv
    """
    from dkernel.cli.indexes import find_index, open_indexed
    from dkernel.cli.inputs import check_units, metric_keywords
    from dkernel.cli.results import Output
    from dkernel.cli.session import command_session
    from dkernel.cli.squares import open_searched
    from dkernel.cli.targets import table_target
    from dkernel.neighbors.model import NeighborsModel, fit_neighbors
    from dkernel.neighbors.recall import checked_recall

    if radius is not None and k is not None:
        raise InputError("-k and --radius ask for different things. Give only one of them.")
    if radius is not None and recall != 1:
        raise InputError("--radius is always exact. Leave out --recall.")
    target = table_target(out, [data, queries], job)
    measure = metric_keywords(metric, p, scale)
    with command_session(job, out) as report:
        if store := find_index(data, job):
            searcher, table, others, unit = open_indexed(
                report, store, queries, checked_recall(recall), reading, job
            )
            if scale or angles or (metric not in ("euclidean", searcher.metric.name)):
                raise InputError(
                    f"DATA is an index, which has its own scaling, angles and metric "
                    f"({searcher.metric.name}). Leave those options out, or give the table."
                )
            model = NeighborsModel(searcher, k or 5)
        else:
            options = NeighborOptions(
                metric=metric, angles=angles, precomputed=precomputed, distances=distances
            )
            table, others, unit, given = open_searched(
                report, data, queries, scale, options, reading, job
            )
            if given:
                measure["metric"] = given
            else:
                check_units(table, metric)
            model = fit_neighbors(table.X, k or 5, recall=recall, **measure)
        output = Output(target, job)
        if radius is None:
            _nearest(report, output, model, table, others, unit)
        else:
            _pairs(report, output, model, table, others, unit, radius)
        output.describe(report)


def _in_unit(distances: "Rows", unit: Unit) -> "Rows":
    import numpy as np

    from dkernel.engine.rows import like, view_rows

    if unit.factor == 1:
        return distances
    result = like(distances.dtype, *distances.shape[1:])
    return view_rows(partial(np.multiply, unit.factor), distances, like=result)


def _nearest(
    report: "Report",
    output: "Output",
    model: "NeighborsModel",
    table: "Table",
    others: "Table | None",
    unit: Unit,
) -> None:
    import numpy as np

    from dkernel.cli.results import identity, looked_up

    distances, indices = model.nearest(others.X if others else None)
    results = identity(others or table) | {"indices": looked_up(table.rows, indices)}
    if table.ids is not None:
        results["neighbor_ids"] = looked_up(table.ids, indices)
    sums = []
    output.deliver(
        "neighbors",
        results | {unit.plural: _in_unit(distances, unit)},
        lambda block: sums.append(block[unit.plural][:, [0, -1]].sum(axis=0, dtype=float)),
    )
    nearest, farthest = np.sum(sums, axis=0) / len(distances)
    metric = model.searcher.metric.name
    report.say(
        f"Neighbours: the {model.k} nearest ({metric}), at mean {unit.plural} from {nearest:.4g} "
        f"to {farthest:.4g}{unit.suffix}",
        k=model.k,
        metric=metric,
        **{f"mean_nearest_{unit.singular}": nearest, f"mean_kth_{unit.singular}": farthest},
    )
    if (recall := model.searcher.recall) < 1:
        report.say(f"  tuned on a sample to find at least {100 * recall:g}% of them", recall=recall)


def _pairs(
    report: "Report",
    output: "Output",
    model: "NeighborsModel",
    table: "Table",
    others: "Table | None",
    unit: Unit,
    radius: float,
) -> None:
    from dkernel.cli.results import identity, looked_up
    from dkernel.neighbors.pair_list import pairs_within
    from dkernel.neighbors.radius import checked_radius

    metric = model.searcher.metric
    reach = checked_radius(metric, radius) / unit.factor
    asked, found, distances = pairs_within(model.searcher, others.X if others else None, reach)
    results = {name: looked_up(rows, asked) for name, rows in identity(others or table).items()}
    results["neighbor"] = looked_up(table.rows, found)
    if table.ids is not None:
        results["neighbor_id"] = looked_up(table.ids, found)
    zeros = []
    output.deliver(
        "pairs",
        results | {unit.singular: _in_unit(distances, unit)},
        lambda block: zeros.append(int((block[unit.singular] == 0).sum())),
    )
    bound = "within" if unit.factor > 0 else "as similar as"
    report.say(
        f"Pairs: {len(found):,} {bound} {radius:g}{unit.suffix} ({metric.name}), of which "
        f"{sum(zeros):,} at {unit.singular} 0",
        radius=radius,
        metric=metric.name,
        pairs=len(found),
        pairs_at_zero=sum(zeros),
    )
