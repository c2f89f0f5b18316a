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
    from dkernel.cli.inputs import metric_keywords, open_data, open_queries, require_latitude_first
    from dkernel.cli.results import Output, identity
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import table_target
    from dkernel.engine.labels import encode
    from dkernel.engine.persist import persist
    from dkernel.engine.rows import like
    from dkernel.neighbors.search import Searcher
    from dkernel.neighbors.voting import Vote, checked_weighting

    count = None if k == "cv" else integer("-k", number_or_word(k), alternative="cv")
    target = table_target(out, [data, queries], job)
    measure = metric_keywords(metric, p, scale)
    with command_session(job, out) as report:
        table = open_data(report, data, reading, scale, job)
        require_latitude_first(table, metric)
        if table.y is None:
            raise InputError(
                f"{table.place} has no label column. Choose one with --label, by its name or its "
                "position: --label -1 is the last."
            )
        others = open_queries(report, queries, table, reading, job)
        classes, codes = encode(persist(table.y))
        vote = Vote(checked_weighting(weights, metric), classes)
        searcher = Searcher(table.X, carried=[codes], **measure)
        voters = count or vote.choose_k(searcher)[0]
        (predictions,) = searcher.nearest(
            others.X if others else None, voters, vote.predictions, [like(classes.dtype)], "predict"
        )
        asked, output, crosstab = others or table, Output(target, job), Crosstab()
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
            f"Vote: {len(classes):,} classes, k = {voters}{chosen} ({metric})",
            k=voters,
            metric=metric,
            classes=classes,
        )
        if crosstab.total:
            right, total = crosstab.agreeing, crosstab.total
            report.say(
                f"{'Accuracy' if others else 'Leave-one-out accuracy'}: {right / total:.2%} "
                f"({right:,} of {total:,})",
                accuracy=right / total,
            )
            crosstab.describe(report, "confusion", "predicted", square=True)
        output.describe(report, show=others is not None)
