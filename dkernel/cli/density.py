"""dkernel density"""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
from dkernel.cli.places import Angles, Unit, on_the_globe
from dkernel.cli.report import Report
from dkernel.errors import InputError
from dkernel.parameters import one_of

if TYPE_CHECKING:
    import numpy as np

    from dkernel.density.fit import Density, Fitted
    from dkernel.density.kde import KDE
    from dkernel.density.sample import Sample
    from dkernel.tables.table import Table

#: The features whose widths a report lists.
_LISTED = 4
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
    adaptive: Annotated[
        str | None, option("A|auto", "How far windows widen where rows are sparse: 0 to 1 (auto).")
    ] = None,
    bounds: Annotated[
        str | None,
        option("LOW:HIGH,...", "Each feature's bounds for windows, such as 0:100,0: or :,0:1."),
    ] = None,
    metric: Annotated[
        Literal["euclidean", "haversine"] | None,
        Option(help="haversine takes a latitude and a longitude, for windows on the globe."),
    ] = None,
    angles: Angles = None,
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
    With --scale, densities are in the scaled units; on the globe, in degrees, they are per km²
    and --bandwidth is in km.
    --plot takes one or two features.

    \b
    Examples:
      dkernel density sample:wine --scale standard --out scores.csv
      dkernel density heights.csv --method histogram --bins 20 --plot heights.png
      dkernel density prices.csv --bounds 0: --plot prices.png
    """
    import numpy as np

    from dkernel.cli.inputs import check_units, open_data, open_queries
    from dkernel.cli.results import Output, identity
    from dkernel.cli.scores import Scores
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import plot_target, table_target
    from dkernel.density.sample import Sample
    from dkernel.engine.rows import like, view_rows

    given: dict[str, Any] = {
        "bandwidth": bandwidth,
        "covariance": covariance,
        "adaptive": adaptive,
        "bounds": bounds,
        "metric": metric,
        "rtol": rtol,
        "bins": bins,
        "k": k,
    }
    _model(method, given, job.seed, Unit())  # bad options are refused before the input is read
    if scale not in (None, "none") and (bounds or metric == "haversine"):
        flag = "--bounds" if bounds else "--metric haversine"
        raise InputError(f"{flag} is in the data's own units. Leave out --scale.")
    inputs = [data, queries]
    target = table_target(out, inputs, job)
    picture = plot_target(plot, inputs, job)
    with command_session(job, out) as report:
        table = open_data(report, data, reading, scale, job)
        others = open_queries(report, queries, table, reading, job)
        table, others, unit = on_the_globe(report, metric or "", table, others, angles)
        if picture and len(table.columns) > 2:
            raise InputError(
                f"--plot draws one or two features, and {table.place} has {len(table.columns)}. "
                "Leave the others out with --drop."
            )
        if method == "knn" or covariance == "identity":  # Others follow each feature's spread.
            check_units(table, metric or "euclidean")
        fitted = _model(method, given, job.seed, unit)(Sample(table.X)).model
        title = _describe(report, method, fitted, table, unit)
        logs = fitted.log_densities(others.X if others else None)
        if unit.factor != 1:
            logs = view_rows(partial(_per_area, unit.factor), logs, like=like(np.float64))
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

            save(report, draw_density(table, fitted, title, unit), picture, job)


def _per_area(radius: float, logs: "np.ndarray") -> "np.ndarray":
    return logs - 2 * math.log(radius)


def _bounds(text: str) -> list[tuple[float | None, ...]]:
    try:
        pairs = [part.split(":") for part in text.split(",")]
        return [(_end(low), _end(high)) for low, high in pairs]
    except ValueError:
        raise InputError(
            f"--bounds takes LOW:HIGH for each feature, with commas between and nothing for an "
            f"open end, such as 0:100 or 0:,: for two features, not {text!r}."
        ) from None


def _end(text: str) -> float | None:
    return float(text) if text.strip() else None


def _model(
    method: str, options: dict[str, Any], seed: int, unit: Unit
) -> "Callable[[Sample], Fitted]":
    """What fits a sample."""
    from dkernel.density import fit

    one_of("--method", method, (*_WINDOWS, "histogram", "knn"))
    own = {"histogram": ["bins"], "knn": ["k"]}.get(method, options.keys() - {"bins", "k"})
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
    if isinstance(given.get("bandwidth"), int | float):
        given["bandwidth"] /= unit.factor
    if "bounds" in given:
        given["bounds"] = _bounds(options["bounds"])
    return partial(fit.fit_kde, options=fit.KDEOptions(method, **given, random_state=seed))


def _describe_windows(kde: "KDE", table: "Table", unit: Unit) -> tuple[str, dict[str, Any]]:
    """With each window's standard deviation in the data's own units."""
    from dkernel.density.domains import Sphere

    deviations = kde.windows.deviations * unit.factor
    if table.scaling:
        deviations = deviations * table.scaling.spread
    if isinstance(kde.windows.domain, Sphere):
        text = f"{deviations[0]:.3g}{unit.suffix or ' radians'}"
    else:
        names = table.columns if table.named else [f"column {each}" for each in table.columns]
        parts = [f"{each:.3g} in {name}" for each, name in zip(deviations, names, strict=True)]
        text = ", ".join(parts if len(parts) <= _LISTED else [*parts[:_LISTED], "..."])
    facts = {
        "bandwidth": kde.bandwidth,
        "covariance": kde.windows.covariance,
        "adaptive": kde.exponent,
        "deviations": deviations,
    }
    return f"of deviation {text}" + (", wider where rows are sparse" if kde.exponent else ""), facts


def _describe(report: Report, method: str, model: "Density", table: "Table", unit: Unit) -> str:
    from dkernel.density.histogram import Histogram
    from dkernel.density.kde import KDE
    from dkernel.density.knn import KNNDensity

    facts: dict[str, Any]
    if isinstance(model, KNNDensity):
        facts = {"k": model.k}
        title = f"the {model.k} nearest neighbours"
    elif isinstance(model, Histogram):
        facts = {"bins": model.bins}
        title = f"a histogram of {model.bins} bins a feature"
    else:
        assert isinstance(model, KDE)
        size, facts = _describe_windows(model, table, unit)
        title = f"{method} windows {size}"
    report.say(f"Density: {title}", method=method, **facts)
    if unit.factor != 1:
        report.say("  densities are per km²", density_unit="km^-2")
    return title
