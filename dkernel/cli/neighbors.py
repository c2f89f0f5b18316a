"""dkernel neighbors"""

from typing import Annotated

from dkernel.cli.options import Data, Job, Metric, Out, Power, Queries, Reading, Scale, option


def neighbors(
    data: Data,
    queries: Queries = None,
    k: Annotated[int, option("K", "The number of neighbours.", "-k", min=1)] = 5,
    metric: Metric = "euclidean",
    p: Power = 2,
    out: Out = None,
    scale: Scale = None,
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Find each point's exact nearest neighbours.

    Without --queries, each row of DATA is searched for among the other rows. Rows are numbered
    from 0, as they stand in their file.

    \b
    Example:
      dkernel neighbors train.csv --queries new.csv -k 3 --out nearest.csv
    """
    import numpy as np

    from dkernel.cli.inputs import metric_keywords, open_data, open_queries, require_latitude_first
    from dkernel.cli.results import Output, identity, looked_up
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import table_target
    from dkernel.neighbors.model import fit_neighbors

    target = table_target(out, [data, queries], job)
    measure = metric_keywords(metric, p, scale)
    with command_session(job, out) as report:
        table = open_data(report, data, reading, scale, job)
        require_latitude_first(table, metric)
        others = open_queries(report, queries, table, reading, job)
        model = fit_neighbors(table.X, k, **measure)
        distances, indices = model.nearest(others.X if others else None)
        results = identity(others or table) | {"indices": looked_up(table.rows, indices)}
        if table.ids is not None:
            results["neighbor_ids"] = looked_up(table.ids, indices)
        output = Output(target, job)
        sums = []
        output.deliver(
            "neighbors",
            results | {"distances": distances},
            lambda block: sums.append(block["distances"][:, [0, -1]].sum(axis=0, dtype=float)),
        )
        nearest, farthest = np.sum(sums, axis=0) / len(distances)
        report.say(
            f"Neighbours: the {k} nearest ({metric}), at mean distances from {nearest:.4g} to "
            f"{farthest:.4g}",
            k=k,
            metric=metric,
            mean_nearest_distance=nearest,
            mean_kth_distance=farthest,
        )
        output.describe(report)
