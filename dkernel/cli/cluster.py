"""dkernel cluster"""

from typing import Annotated

from dkernel.cli.options import (
    Data,
    Gamma,
    Job,
    Out,
    Plot,
    Reading,
    Scale,
    Width,
    gamma_from,
    option,
)

#: The most points in a plot.
_DRAWN = 20_000


def cluster(
    data: Data,
    clusters: Annotated[int, option("K", "The number of clusters.", min=1, show_default=False)],
    columns: Annotated[int, option("C", "The columns of the approximation.", min=1)] = 1000,
    kernel: Annotated[str, option("NAME", "rbf, laplacian or matern.")] = "rbf",
    gamma: Gamma = None,
    t: Width = None,
    out: Out = None,
    plot: Plot = None,
    scale: Scale = None,
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Group the points by spectral clustering.

    A label plays no part in it, but is compared with the clusters.

    \b
    Example:
      dkernel cluster sample:digits --clusters 10 --out clusters.csv --plot clusters.png
    """
    import numpy as np

    from dkernel.cli.crosstab import Crosstab
    from dkernel.cli.inputs import open_data
    from dkernel.cli.results import Output, identity
    from dkernel.cli.targets import plot_target, table_target
    from dkernel.cli.working import working
    from dkernel.engine.passes import sample_positions, take
    from dkernel.learning.spectral import spectral_clusters
    from dkernel.tables.write import Columns

    target, picture = table_target(out, [data], job), plot_target(plot, [data], job)
    width = gamma_from(gamma, t)
    with working(job, out) as report:
        table = open_data(report, data, reading, scale, job)
        if job.dry_run:
            from dkernel.cli.plans import plan_clustering

            return plan_clustering(report, job, table, columns, target)
        model = spectral_clusters(table.X, clusters, kernel, columns, job.seed, **width)
        results = identity(table) | {"cluster": model.labels}
        if table.y is not None:
            results["label"] = table.y
        output, crosstab, sizes = Output(target, job), Crosstab(), np.zeros(clusters, np.int64)
        drawn, colours = sample_positions(len(table.X), _DRAWN), []

        def tally(block: Columns) -> None:
            found, start = block["cluster"], sizes.sum()
            colours.append(found[drawn[(drawn >= start) & (drawn < start + len(found))] - start])
            sizes[:] += np.bincount(found, minlength=clusters)
            if "label" in block and block["label"].dtype.kind != "f":
                crosstab.add(block["label"], found)

        output.deliver("cluster", results, tally)
        report.say(f"Kernel: {kernel}, gamma {model.gamma:.4g}", kernel=kernel, gamma=model.gamma)
        counts = ", ".join(map(str, sizes[:30])) + ", ..." * (clusters > 30)
        report.say(f"Clusters: {clusters}, of {counts} rows", n_clusters=clusters, sizes=sizes)
        if crosstab.total:
            index = crosstab.adjusted_rand_index()
            report.say(
                f"Adjusted Rand index with the label: {index:.3f}", adjusted_rand_index=index
            )
            crosstab.describe(report, "contingency", "cluster")
        output.describe(report, show=not crosstab.total)
        if picture:
            from dkernel.cli import plots

            figure = plots.clusters(table, take(table.X, drawn), np.concatenate(colours))
            plots.save(report, figure, picture, job)
