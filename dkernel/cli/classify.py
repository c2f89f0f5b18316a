"""dkernel classify"""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from dkernel.cli import prediction
from dkernel.cli.options import Data, Job, Out, Plot, Queries, Reading
from dkernel.cli.prediction_options import Method, NeighborOptions, Scaling
from dkernel.errors import InputError

if TYPE_CHECKING:
    from dkernel.engine.rows import Rows

#: Numbers are taken for a quantity if more than so many differ, or ten times as many if they count
#: up as codes do.
_MOST_CODES = 100


def classify(
    data: Data,
    queries: Queries = None,
    method: Method = "neighbors",
    out: Out = None,
    plot: Plot = None,
    scale: Scaling = None,
    many_classes: Annotated[
        bool, Option("--many-classes", help="The label's hundreds of numbers are classes.")
    ] = False,
    *,
    neighbors: NeighborOptions,
    reading: Reading,
    job: Job,
) -> None:
    """Predict labels, by a vote of the nearest neighbours or with a learnt kernel.

    Without --queries, each row of DATA is predicted from the other rows, which gives the
    leave-one-out accuracy and a confusion table.

    \b
    Examples:
      dkernel classify sample:wine --method kernel --plot confusion.png
      dkernel classify train.csv --label species --queries new.csv --out predictions.csv
    """
    from dkernel.cli.crosstab import Crosstab
    from dkernel.cli.results import Output, identity
    from dkernel.cli.session import command_session
    from dkernel.cli.targets import plot_target, table_target

    neighbors.check(method, scale)
    target = table_target(out, [data, queries, neighbors.labels], job)
    picture = plot_target(plot, [data, queries, neighbors.labels], job)
    with command_session(job, out) as report:
        tables = prediction.open_tables(
            report, data, queries, method, scale, neighbors, reading, job, "classify"
        )
        if picture:
            prediction.require_truth(tables)
        if not many_classes:
            _require_classes(tables.labels)
        fitted = False
        if method == "neighbors":
            vote, predictions = prediction.by_neighbors(report, tables, "labels", scale, neighbors)
            report.facts["classes"] = vote.classes
        else:
            from dkernel.learning.classification import fit_classifier
            from dkernel.learning.regression import RidgeOptions

            options = RidgeOptions(random_state=job.seed)
            model = fit_classifier(tables.training.X, tables.labels, None, options)
            prediction.describe_kernel(report, tables.training, model.regression)
            error = model.validated_error
            report.say(
                f"Validated error: {error:.2%}, on {model.regression.validated_rows:,} rows",
                validated_error=error,
                classes=model.classes,
            )
            (scores,) = prediction.kernel_rows(report, tables, model.regression)
            predictions = model.predictions(scores)
            fitted = model.regression.learnt is None

        output = Output(target, job)
        crosstab = Crosstab()
        results = identity(tables.asked) | {"prediction": predictions}
        if tables.asked.y is None:
            output.deliver("predict", results)
        else:
            output.deliver(
                "predict",
                results | {"label": tables.asked.y},
                lambda block: crosstab.add(block["label"], block["prediction"]),
            )
        subject = ""
        if crosstab.total:
            right = crosstab.agreeing
            total = crosstab.total
            name = prediction.heading(tables, fitted, "accuracy")
            subject = f"{name}: {right / total:.2%} ({right:,} of {total:,})"
            report.say(subject, accuracy=right / total)
            crosstab.describe(report, "confusion", "predicted", square=True)
        output.describe(report, show=queries is not None)
        if picture:
            from dkernel.cli import plots, prediction_plots

            figure = prediction_plots.confusion(tables.asked, subject, report.facts["confusion"])
            plots.save(report, figure, picture, job)


def _require_classes(labels: "Rows") -> None:
    from dkernel.engine.labels import encode

    if labels.dtype.kind not in "iuf":
        return
    classes, _ = encode(labels)
    are_codes = float(classes[-1]) - float(classes[0]) < 2 * len(classes)
    if len(classes) > (10 * _MOST_CODES if are_codes else _MOST_CODES):
        raise InputError(
            f"The label has {len(classes):,} different numbers, from {classes[0]:g} to "
            f"{classes[-1]:g}, so it looks like a quantity. Use dkernel regress, or add "
            "--many-classes."
        )
