"""dkernel regress"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from dkernel.cli import prediction
from dkernel.cli.options import Data, Job, Out, Plot, Queries, Reading
from dkernel.cli.prediction_options import Method, NeighborOptions, Scaling
from dkernel.errors import InputError

if TYPE_CHECKING:
    from dkernel.engine.rows import Rows
    from dkernel.tables.table import Table


def regress(
    data: Data,
    queries: Queries = None,
    method: Method = "kernel",
    std: Annotated[
        bool, Option("--std", help="Also give the standard deviation of a new observation.")
    ] = False,
    out: Out = None,
    plot: Plot = None,
    scale: Scaling = None,
    *,
    neighbors: NeighborOptions,
    reading: Reading,
    job: Job,
) -> None:
    """Predict a quantity, with a learnt kernel or by the mean of the nearest neighbours.

    Without --queries, each row of DATA is predicted from the other rows.

    \b
    Examples:
      dkernel regress sample:wine --label alcohol --drop target --plot fit.png
      dkernel regress sales.csv --label price --queries new.csv --std --out prices.csv
    """
    from dkernel.cli.residuals import Residuals
    from dkernel.cli.results import Output, identity
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import plot_target, table_target
    from dkernel.engine.rows import like, map_rows

    neighbors.check(method, scale)
    if std and method != "kernel":
        raise InputError("--std belongs to the kernel. Leave out --method neighbors.")
    target = table_target(out, [data, queries, neighbors.labels], job)
    picture = plot_target(plot, [data, queries, neighbors.labels], job)
    with command_session(job, out) as report:
        tables = prediction.open_tables(
            report, data, queries, method, scale, neighbors, reading, job, "regress"
        )
        if picture:
            prediction.require_truth(tables)
        tables = tables._replace(labels=_quantities(tables.training, tables.labels))
        asked = tables.asked
        truth = None if asked.y is None else _quantities(asked, asked.y)
        results = identity(asked)
        fitted = False
        if method == "neighbors":
            _, means = prediction.by_neighbors(report, tables, "targets", scale, neighbors)
            results["prediction"] = means
        else:
            import numpy as np

            from dkernel.learning.regression import RidgeOptions, fit_ridge

            options = RidgeOptions(random_state=job.seed)
            model = fit_ridge(tables.training.X, tables.labels, None, options)
            prediction.describe_kernel(report, tables.training, model)
            error = model.validated_error
            report.say(
                f"Validated RMSE: {error:.4g}, on {model.validated_rows:,} rows",
                validated_error=error,
            )
            columns = prediction.kernel_rows(report, tables, model, std)
            for name, rows in zip(("prediction", "std"), columns, strict=False):
                results[name] = map_rows(np.ravel, rows, like=like(rows.dtype))
            fitted = model.learnt is None

        output = Output(target, job)
        residuals = Residuals(len(asked.X))
        if truth is None:
            output.deliver("predict", results)
        else:
            output.deliver(
                "predict",
                results | {"label": truth},
                lambda block: residuals.add(block["label"], block["prediction"]),
            )
            name = prediction.heading(tables, fitted, "RMSE")
            subject = f"{name}: {residuals.rmse:.4g}, R² {residuals.r2:.4f}"
            report.say(subject, rmse=residuals.rmse, r2=residuals.r2)
        output.describe(report, show=queries is not None)
        if picture:
            from dkernel.cli import plots, prediction_plots

            figure = prediction_plots.against_truth(asked, subject, *residuals.sample())
            plots.save(report, figure, picture, job)


def _quantities(table: "Table[Rows]", labels: "Rows") -> "Rows":
    import numpy as np

    from dkernel.engine.inputs import as_numbers

    if labels.dtype.kind not in "biuf":
        raise InputError(
            f"The label {table.label!r} of {table.place} is not a number. Use dkernel classify, "
            "or choose another with --label."
        )
    return as_numbers(labels, f"The label of {table.place}", None, np.float64)
