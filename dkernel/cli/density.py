"""dkernel density"""

from functools import partial
from typing import Annotated, Any, Literal

from typer import Option

from dkernel.cli.options import (
    Data,
    Job,
    Out,
    Plot,
    Queries,
    Reading,
    Scale,
    number_or_word,
    option,
)
from dkernel.cli.report import Report
from dkernel.errors import InputError
from dkernel.parameters import one_of

_WINDOWS = "gaussian", "box", "tophat", "epanechnikov", "exponential", "linear", "cosine"


def density(
    data: Data,
    queries: Queries = None,
    method: Annotated[
        str, option("M", f"histogram, knn, or a window: {', '.join(_WINDOWS)}.")
    ] = "gaussian",
    bandwidth: Annotated[
        str | None, option("B", "A window's size, or cv (the default), scott or silverman.")
    ] = None,
    covariance: Annotated[
        Literal["identity", "diagonal", "full"] | None, Option(help="A window's shape.")
    ] = None,
    rtol: Annotated[
        float | None, option("E", "The relative error that a window's densities may have (0).")
    ] = None,
    bins: Annotated[
        str | None, option("M|cv", "A histogram's intervals for each feature (cv).")
    ] = None,
    k: Annotated[int | None, option("K", "The neighbours of knn (√n).", "-k", min=1)] = None,
    out: Out = None,
    plot: Plot = None,
    scale: Scale = None,
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Estimate the density of the points.

    Without --queries, each row of DATA is scored from the other rows, so the lowest are outliers.
    With --scale, densities are in the scaled units. --plot takes one or two features.

    \b
    Examples:
      dkernel density sample:wine --scale standard --out scores.csv
      dkernel density heights.csv --method histogram --bins 20 --plot heights.png
    """
    import numpy as np

    from dkernel.cli.inputs import open_data, open_queries
    from dkernel.cli.results import Output, identity
    from dkernel.cli.scores import Scores
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import plot_target, table_target
    from dkernel.density.sample import Sample
    from dkernel.engine.rows import like, view_rows

    given: dict[str, Any] = {
        "bandwidth": bandwidth,
        "covariance": covariance,
        "rtol": rtol,
        "bins": bins,
        "k": k,
    }
    model = _model(method, given, job.seed)
    inputs = [data, queries]
    target = table_target(out, inputs, job)
    picture = plot_target(plot, inputs, job)
    with command_session(job, out) as report:
        table = open_data(report, data, reading, scale, job)
        if picture and len(table.columns) > 2:
            raise InputError(
                f"--plot draws one or two features, and {table.place} has {len(table.columns)}. "
                "Leave the others out with --drop."
            )
        others = open_queries(report, queries, table, reading, job)
        fitted = model(Sample(table.X)).model
        title = _describe(report, method, fitted)
        logs = fitted.log_densities(others.X if others else None)
        densities = view_rows(Scores.densities, logs, like=like(np.float64))
        results = identity(others or table) | {"log_density": logs, "density": densities}
        output = Output(target, job)
        scores = Scores()
        output.deliver("density", results, scores.add)
        scores.describe(report, "queries" if others else "rows, each left out")
        output.describe(report)
        if picture:
            from dkernel.cli.density_plot import draw_density
            from dkernel.cli.plots import save

            save(report, draw_density(table, fitted.log_densities, title), picture, job)


def _model(method: str, options: dict[str, Any], seed: int) -> partial:
    """What fits a sample."""
    from dkernel.density import fit

    one_of("--method", method, (*_WINDOWS, "histogram", "knn"))
    own = {"histogram": ["bins"], "knn": ["k"]}.get(method, ["bandwidth", "covariance", "rtol"])
    given: dict[str, Any] = {
        name: number_or_word(value) if isinstance(value, str) else value
        for name, value in options.items()
        if value is not None
    }
    for name in sorted(given.keys() - own):
        flag = "-k" if name == "k" else f"--{name}"
        raise InputError(f"{flag} does not apply to --method {method}. Leave it out.")
    if method == "knn":
        return partial(fit.fit_knn, options=fit.KNNOptions(given.get("k")))
    if method == "histogram":
        return partial(fit.fit_histogram, options=fit.HistogramOptions(**given, random_state=seed))
    return partial(fit.fit_kde, options=fit.KDEOptions(method, **given, random_state=seed))


def _describe(report: Report, method: str, model: Any) -> str:
    if method == "knn":
        facts = {"k": model.k}
        title = f"the {model.k} nearest neighbours"
    elif method == "histogram":
        facts = {"bins": model.bins}
        title = f"a histogram of {model.bins} bins a feature"
    else:
        facts = {"bandwidth": model.bandwidth, "covariance": model.covariance}
        title = f"{method} windows of bandwidth {model.bandwidth:.4g}"
        if (model.covariance.diagonal() != 1).any():
            title += " × the data's spread"
    report.say(f"Density: {title}", method=method, **facts)
    return title
