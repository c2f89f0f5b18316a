"""dkernel components"""

from typing import Annotated

from dkernel.cli.options import (
    Data,
    Distances,
    Job,
    KernelChoice,
    Out,
    Plot,
    Precomputed,
    Reading,
    Scale,
    option,
)
from dkernel.errors import InputError

#: The most eigenvalues in the report's words.
_LISTED = 10


def components(
    data: Data,
    count: Annotated[
        int, option("K", "The number of components.", "--components", "-k", min=1)
    ] = 2,
    columns: Annotated[
        int | None, option("C", "Use only this many columns, and make no passes.", min=1)
    ] = None,
    precomputed: Precomputed = False,
    distances: Distances = None,
    out: Out = None,
    plot: Plot = None,
    scale: Scale = None,
    *,
    choice: KernelChoice,
    reading: Reading,
    job: Job,
) -> None:
    """Give each row a few coordinates.

    They are the kernel principal components of points or of similarities, and the classical scaling
    (principal coordinates) of distances. --kernel linear gives ordinary PCA.

    \b
    Examples:
      dkernel components sample:digits --plot digits.png
      dkernel components distances.csv --precomputed -k 3 --out coordinates.csv
    """
    from dkernel.cli.results import Output, identity
    from dkernel.cli.session import command_session
    from dkernel.cli.squares import holds_distances, open_matrix
    from dkernel.cli.targets import plot_target, table_target
    from dkernel.learning.mds import fit_mds
    from dkernel.learning.pca import fit_pca

    target = table_target(out, [data], job)
    picture = plot_target(plot, [data], job)
    with command_session(job, out) as report:
        square = precomputed or distances is not None
        table, matrix = open_matrix(report, data, square, reading, scale, choice, job)
        if matrix.kernel is None and holds_distances(report, matrix, distances):
            if columns:
                raise InputError("--columns is for similarities. Distances are all read.")
            method = "classical scaling"
            stem = "coordinate"
            values, rows = fit_mds(matrix, count)
        else:
            method = "kernel PCA"
            stem = "component"
            model, rows = fit_pca(matrix, count, n_columns=columns, random_state=job.seed)
            values = model.values
            report.facts["n_columns"] = len(model.landmark_indices)
        results = identity(table) | {"components": rows}
        if table.y is not None:
            results["label"] = table.y
        output = Output(target, job)
        output.deliver("components", results)
        listed = ", ".join(f"{value:.4g}" for value in values[:_LISTED])
        listed += ", ..." if len(values) > _LISTED else ""
        report.say(f"Components: {len(values)}, by {method}", method=method)
        report.say(f"  eigenvalues: {listed}", eigenvalues=values)
        output.describe(report)
        if picture:
            from dkernel.cli import plots, scatter_plot

            plots.save(report, scatter_plot.components(table, rows, method, stem), picture, job)
