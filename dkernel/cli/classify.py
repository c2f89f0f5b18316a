"""dkernel classify"""

from typing import Annotated, Literal

from typer import Option

from dkernel.cli.options import (
    Data,
    Job,
    Metric,
    Out,
    Power,
    Queries,
    Reading,
    Scale,
    number_or_word,
    option,
)
from dkernel.cli.places import Angles, on_the_globe
from dkernel.errors import InputError
from dkernel.parameters import integer


def classify(
    data: Data,
    queries: Queries = None,
    k: Annotated[str, option("K|cv", "The neighbours that vote, or cv to choose.", "-k")] = "5",
    weights: Annotated[
        Literal["uniform", "distance"], Option(help="Whether nearer neighbours count for more.")
    ] = "uniform",
    metric: Metric = "euclidean",
    p: Power = 2,
    angles: Angles = None,
    out: Out = None,
    scale: Scale = None,
    *,
    reading: Reading,
    job: Job,
) -> None:
    """Predict labels by a vote of the nearest neighbours.

    Without --queries, each row of DATA is predicted from the other rows, which gives the
    leave-one-out accuracy and a confusion table.

    \b
    Examples:
      dkernel classify sample:wine --scale standard -k cv
      dkernel classify train.csv --label species --queries new.csv --out predictions.csv
    """
    from dkernel.cli.crosstab import Crosstab
    from dkernel.cli.inputs import metric_keywords, open_data, open_queries
    from dkernel.cli.results import Output, identity
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import table_target
    from dkernel.engine.persist import persist
    from dkernel.neighbors.model import fit_neighbors

    count = None if k == "cv" else integer("-k", number_or_word(k), alternative="cv")
    target = table_target(out, [data, queries], job)
    measure = metric_keywords(metric, p, scale)
    with command_session(job, out) as report:
        table = open_data(report, data, reading, scale, job)
        if table.y is None:
            raise InputError(
                f"{table.place} has no label column. Choose one with --label, by its name or its "
                "position: --label -1 is the last."
            )
        others = open_queries(report, queries, table, reading, job)
        table, others, _ = on_the_globe(report, metric, table, others, angles)
        assert table.y is not None
        labels = persist(table.y)
        model = fit_neighbors(table.X, count or "cv", labels=labels, weights=weights, **measure)
        predictions = model.predict(others.X if others else None)
        asked = others or table
        output = Output(target, job)
        crosstab = Crosstab()
        results = identity(asked) | {"prediction": predictions}
        if asked.y is None:
            output.deliver("predict", results)
        else:
            output.deliver(
                "predict",
                results | {"label": asked.y},
                lambda block: crosstab.add(block["label"], block["prediction"]),
            )
        chosen = "" if count else ", chosen by leave-one-out error"
        report.say(
            f"Vote: {len(model.classes):,} classes, k = {model.k}{chosen} ({metric})",
            k=model.k,
            metric=metric,
            classes=model.classes,
        )
        if crosstab.total:
            right = crosstab.agreeing
            total = crosstab.total
            report.say(
                f"{'Accuracy' if others else 'Leave-one-out accuracy'}: {right / total:.2%} "
                f"({right:,} of {total:,})",
                accuracy=right / total,
            )
            crosstab.describe(report, "confusion", "predicted", square=True)
        output.describe(report, show=others is not None)
