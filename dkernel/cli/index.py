"""dkernel index"""

from typing import Annotated

from dkernel.cli.options import Data, Job, Metric, Power, Reading, Scale, option
from dkernel.cli.places import Angles, on_the_globe


def index(
    data: Data,
    out: Annotated[str, option("INDEX.zarr", "Where to write the index.", show_default=False)],
    metric: Metric = "euclidean",
    p: Power = 2,
    angles: Angles = None,
    scale: Scale = None,
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Save points with their index, for `dkernel neighbors` to take as its DATA.

    With up to 10 features, a query then reads only the cells near it. The index remembers the
    metric, the scaling and the ids. If the write is interrupted, the same command resumes it.

    \b
    Example:
      dkernel index points.csv --id name --scale standard --out index.zarr
    """
    from dkernel.cli.indexes import save_table_index
    from dkernel.cli.inputs import check_units, metric_keywords, open_data
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import store_target
    from dkernel.engine.write import Target
    from dkernel.neighbors.model import fit_neighbors

    target = store_target(out, [data], job, known_early=True)
    measure = metric_keywords(metric, p, scale)
    with command_session(job) as report:
        table = open_data(report, data, reading, scale, job)
        table, _, unit = on_the_globe(report, metric, table, None, angles)
        check_units(table, metric)
        searcher = fit_neighbors(table.X, **measure).searcher
        save_table_index(searcher, table, unit, Target(target, job.overwrite))
        report.say(f"Wrote an index ({searcher.metric.name}) to {target}", out=str(target))
