"""dkernel cluster"""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from dkernel.cli.options import (
    Data,
    Distances,
    Gamma,
    Job,
    Out,
    Plot,
    Precomputed,
    Reading,
    Scale,
    Width,
    gamma_from,
    option,
)
from dkernel.cli.places import Angles, on_the_globe
from dkernel.cli.report import Report
from dkernel.learning import defaults

if TYPE_CHECKING:
    import numpy as np

    from dkernel.backend.entries import Block
    from dkernel.learning.spectral import Clusters
    from dkernel.matrices.matrix import Matrix
    from dkernel.tables.table import Table


def _describe(report: Report, model: "Clusters", table: "Table", kernel: str | None) -> None:
    from dkernel.tables.messages import listed

    if model.gamma is not None:
        kernel = kernel or defaults.KERNEL
        report.say(f"Kernel: {kernel}, gamma {model.gamma:.4g}", kernel=kernel, gamma=model.gamma)
    if model.n_neighbors is not None:
        report.say(
            f"Graph: {len(model.landmark_indices):,} rows, {model.n_neighbors} neighbours each",
            n_neighbors=model.n_neighbors,
            graph_rows=len(model.landmark_indices),
        )
    if model.scales is not None:
        names = [name for name, scale in zip(table.columns, model.scales, strict=True) if scale < 1]
        report.say(f"  shrunk, or no other feature would count: {listed(names)}", shrunk=names)


def _plane(
    table: "Table", matrix: "Matrix | None", distances: bool, drawn: "np.ndarray"
) -> tuple["Block", str | None]:
    """What a plot shows of some rows: their features, or else two coordinates and their name."""
    from dkernel.engine.passes import take
    from dkernel.learning.mds import fit_mds
    from dkernel.learning.pca import fit_pca

    if matrix is None:
        return take(table.X, drawn), None
    if distances:
        return take(fit_mds(matrix, 2)[1], drawn), "coordinate"
    return take(fit_pca(matrix, 2)[1], drawn), "component"


def cluster(
    data: Data,
    clusters: Annotated[int, option("K", "The number of clusters.", min=1, show_default=False)],
    neighbors: Annotated[
        int | None, option("N", "The neighbours that each row is linked to (about 10).", min=1)
    ] = None,
    metric: Annotated[
        str | None, option("NAME", "Their distance: euclidean, or for text cosine, and others.")
    ] = None,
    angles: Angles = None,
    components: Annotated[
        int | None, option("N", "The eigenvectors to use (about one for each cluster).", min=1)
    ] = None,
    assign_labels: Annotated[
        Literal["kmeans", "discretize", "cluster_qr"],
        Option(help="How rows of the eigenvectors are grouped."),
    ] = "kmeans",
    kernel: Annotated[
        str | None, option("NAME", "rbf, laplacian or matern, in place of the neighbours.")
    ] = None,
    columns: Annotated[
        int | None, option("C", "The columns that approximate the kernel (1,000).", min=1)
    ] = None,
    gamma: Gamma = None,
    t: Width = None,
    precomputed: Precomputed = False,
    distances: Distances = None,
    out: Out = None,
    plot: Plot = None,
    scale: Scale = None,
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Group the points by spectral clustering.

    It cuts the graph of nearest neighbours or, with --kernel, --gamma, --t or --columns, a kernel's
    matrix. DATA may also be a matrix of similarities. A label plays no part in it, but is compared
    with the clusters.

    \b
    Example:
      dkernel cluster sample:digits --clusters 10 --out clusters.csv --plot clusters.png
    """
    import numpy as np

    from dkernel.cli.crosstab import Crosstab
    from dkernel.cli.inputs import check_units, metric_keywords
    from dkernel.cli.results import Output, drawn_rows, identity
    from dkernel.cli.session import command_session
    from dkernel.cli.squares import holds_distances, open_points_or_matrix, stored_matrix
    from dkernel.cli.targets import plot_target, table_target
    from dkernel.learning.spectral import fit_spectral
    from dkernel.tables.write import Columns

    target = table_target(out, [data], job)
    picture = plot_target(plot, [data], job)
    width = gamma_from(gamma, t)
    metric_keywords(metric or "", 2, scale)
    with command_session(job, out) as report:
        matrix = None
        declared = precomputed or distances is not None
        table, square = open_points_or_matrix(report, data, declared, reading, scale, job)
        if square:
            matrix = stored_matrix(table, scale, kernel, metric, angles, columns, width)
            apart = holds_distances(report, matrix, distances)
            kernel = "precomputed_nearest_neighbors" if apart else "precomputed"
        else:
            table = on_the_globe(report, metric or "", table, None, angles)[0]
        model, labels = fit_spectral(
            table.X if matrix is None else matrix,
            clusters,
            kernel=kernel,
            n_neighbors=neighbors,
            metric=metric,
            n_columns=columns,
            n_components=components,
            assign_labels=assign_labels,
            random_state=job.seed,
            **width,
        )
        if not square and model.scales is None:
            check_units(table, metric or "euclidean")
        results = identity(table) | {"cluster": labels}
        if table.y is not None:
            results["label"] = table.y
        output = Output(target, job)
        crosstab = Crosstab()
        sizes = np.zeros(clusters, np.int64)
        drawn = drawn_rows(table)
        colours = []

        def tally(block: Columns) -> None:
            found = block["cluster"]
            start = sizes.sum()
            colours.append(found[drawn[(drawn >= start) & (drawn < start + len(found))] - start])
            sizes[:] += np.bincount(found, minlength=clusters)
            if "label" in block and block["label"].dtype.kind != "f":
                crosstab.add(block["label"], found)

        output.deliver("cluster", results, tally)
        _describe(report, model, table, kernel)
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
            from dkernel.cli import plots, scatter_plot

            points, stem = _plane(table, matrix, kernel != "precomputed", drawn)
            figure = scatter_plot.clusters(table, points, np.concatenate(colours), stem)
            plots.save(report, figure, picture, job)
