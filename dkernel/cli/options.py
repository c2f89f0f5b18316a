"""Options that commands share. A dataclass among a command's parameters stands for its fields."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from dkernel.errors import InputError
from dkernel.parameters import number


def _mapping(text: str) -> dict[str, Any]:
    """The message leaves the text out, since it holds credentials."""
    try:
        mapping = json.loads(text)
    except ValueError:
        mapping = None
    if not isinstance(mapping, dict):
        raise BadParameter("""Give a JSON object, quoted for the shell: '{"anon": true}'.""")
    return mapping


def option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, metavar=metavar, help=help, **settings)


def number_or_word(text: str) -> float | str:
    """For an option that takes either. The library says which words it knows."""
    try:
        value = float(text)
    except ValueError:
        return text
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


DATA = "A table file, a Parquet folder, a zarr store, - for standard input, or sample:digits."
Data = Annotated[str, Argument(metavar="DATA", help=DATA, show_default=False)]
Queries = Annotated[str | None, option("FILE", "Other points, with the same features as DATA.")]
Out = Annotated[
    str | None,
    option("FILE", "Write all rows: .csv, .tsv, .parquet or .zarr, or - for standard output."),
]
Plot = Annotated[str | None, option("FILE", "Draw the result: .png, .svg or .pdf.")]
Scale = Annotated[
    Literal["standard", "minmax"] | None,
    Option(help="Scale each feature: to mean 0 and variance 1, or to the range 0 to 1."),
]
Precomputed = Annotated[bool, Option("--precomputed", help="DATA is a square matrix, not points.")]
Distances = Annotated[
    bool | None,
    Option(
        "--distances/--similarities",
        help="What a matrix holds. By default its diagonal and its entries tell.",
        show_default=False,
    ),
]
Metric = Annotated[
    str,
    option(
        "NAME",
        "euclidean, manhattan, minkowski, cosine, correlation, mahalanobis, hamming, jaccard, "
        "haversine, dot, or another of SciPy's.",
    ),
]
Power = Annotated[float, option("P", "The power of the minkowski metric.", "--p")]
Gamma = Annotated[str | None, option("G", "The kernel's γ. By default it is set from the data.")]
Width = Annotated[float | None, option("T", "The kernel's scale factor, 1/γ.", "--t")]
AsJson = Annotated[bool, Option("--json", help="Print the report as JSON.")]
StorageOptions = Annotated[
    dict | None,
    option("JSON", "Passed to fsspec for URLs.", parser=_mapping, envvar="DKERNEL_STORAGE_OPTIONS"),
]


@dataclass(frozen=True)
class Reading:
    label: Annotated[
        str | None, option("COLUMN", "The label: a name, or a position from 0 (-1 is the last).")
    ] = None
    no_label: Annotated[bool, Option("--no-label", help="No column is a label.")] = False
    id: Annotated[str | None, option("COLUMN", "A column to carry through to the output.")] = None
    drop: Annotated[list[str] | None, option("COLUMNS", "Columns to leave out, as in a,b.")] = None
    features: Annotated[list[str] | None, option("COLUMNS", "The only columns to use.")] = None
    categories: Annotated[
        list[str] | None, option("COLUMNS", "Columns to encode one-hot, whatever they hold.")
    ] = None
    sheet: Annotated[str | None, option("NAME", "The sheet of DATA, if it is a workbook.")] = None
    missing: Annotated[
        Literal["error", "drop", "impute"],
        Option(help="Refuse missing values, leave their rows out, or fill them in."),
    ] = "error"
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the file names its columns.")
    ] = None
    separator: Annotated[
        str | None, option("MARK", "What is between columns: , ; | tab or space.")
    ] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: . or ,")] = None
    encoding: Annotated[str | None, option("NAME", "A text file's encoding, if not UTF-8.")] = None


def gamma_from(gamma: str | None, t: float | None) -> dict[str, Any]:
    """The keyword `gamma`, if either way to give it was used."""
    if gamma is not None and t is not None:
        raise InputError("--gamma and --t are one setting, since t = 1/γ. Give only one of them.")
    if t is not None:
        return {"gamma": 1 / number("--t", t)}
    return {} if gamma is None else {"gamma": number_or_word(gamma)}


@dataclass(frozen=True)
class KernelChoice:
    kernel: Annotated[
        str | None,
        option("NAME", "rbf (the default), laplacian, matern, polynomial, linear or cosine."),
    ] = None
    gamma: Gamma = None
    t: Width = None
    degree: Annotated[int | None, option("D", "The polynomial kernel's degree (3).")] = None
    coef0: Annotated[float | None, option("C", "The polynomial kernel's constant (1).")] = None
    nu: Annotated[float | None, option("NU", "The matern kernel's ν: 0.5, 1.5 or 2.5.")] = None

    def keywords(self) -> dict[str, Any]:
        from dkernel.matrices.kernels import KERNELS, kernel_class

        given = {name: getattr(self, name) for name in ("kernel", "degree", "coef0", "nu")}
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() - {"kernel", *kernel_class(self.kernel or "rbf").parameters()}:
            owner = next(each for each in KERNELS if name in KERNELS[each].parameters())
            raise InputError(f"--{name} belongs to another kernel. Add --kernel {owner}.")
        return given | gamma_from(self.gamma, self.t)


@dataclass(frozen=True)
class Job:
    seed: Annotated[int, option("N", "The seed of all random choices.", min=0)] = 0
    workers: Annotated[
        int | None, option("N", "Start this many worker processes on this machine.", min=1)
    ] = None
    scheduler: Annotated[
        str | None, option("ADDRESS", "Use this dask scheduler, or else DASK_SCHEDULER_ADDRESS.")
    ] = None
    storage_options: StorageOptions = None
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing output.")] = False
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and write nothing.")] = False
    as_json: AsJson = False


def with_groups(command: Callable) -> Callable:
    """The command as typer needs it, with a parameter for each field of its dataclasses."""
    parameters = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        members = [parameter]
        if is_dataclass(group := parameter.annotation) and isinstance(group, type):
            members = list(inspect.signature(group).parameters.values())
            groups[name] = group, [member.name for member in members]
        parameters += [member.replace(kind=member.KEYWORD_ONLY) for member in members]

    @wraps(command)
    def run(**values: Any) -> None:
        for name, (group, fields) in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields})
        command(**values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
