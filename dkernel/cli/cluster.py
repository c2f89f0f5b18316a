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
from dkernel.learning import defaults

#: The most points in a plot.
_DRAWN = 20_000


def cluster(
    data: Data,
    clusters: Annotated[int, option("K", "The number of clusters.", min=1, show_default=False)],
    columns: Annotated[
        int, option("C", "The columns of the approximation.", min=1)
    ] = defaults.N_COLUMNS,
    kernel: Annotated[str, option("NAME", "rbf, laplacian or matern.")] = defaults.KERNEL,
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
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import plot_target, table_target
    from dkernel.engine.passes import sample_positions, take
    from dkernel.learning.spectral import fit_spectral
    from dkernel.tables.write import Columns

    target = table_target(out, [data], job)
    picture = plot_target(plot, [data], job)
    width = gamma_from(gamma, t)
    with command_session(job, out) as report:
        table = open_data(report, data, reading, scale, job)
        model, labels = fit_spectral(
            table.X, clusters, kernel=kernel, n_columns=columns, random_state=job.seed, **width
        )
        results = identity(table) | {"cluster": labels}
        if table.y is not None:
            results["label"] = table.y
        output = Output(target, job)
        crosstab = Crosstab()
        sizes = np.zeros(clusters, np.int64)
        drawn = sample_positions(len(table.X), _DRAWN)
        colours = []

        def tally(block: Columns) -> None:
            found = block["cluster"]
            start = sizes.sum()
            colours.append(found[drawn[(drawn >= start) & (drawn < start + len(found))] - start])
            sizes[:] += np.bincount(found, minlength=clusters)
            if "label" in block and block["label"].dtype.kind != "f":
                crosstab.add(block["label"], found)

        output.deliver("cluster", results, tally)
        report.say(f"Kernel: {kernel}, gamma {model.gamma:.4g}", kernel=kernel, gamma=model.gamma)
        counts = ", ".join(map(str, sizes[:30])) + (", ..." if clusters > 30 else "")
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
