"""Each command against the script that a user would write instead, both in a new interpreter."""

import json
import shutil
import tempfile
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from io import StringIO

import numpy as np

from benchmarks.cases.commands import interpreter
from benchmarks.cases.corners import blobs
from benchmarks.harness import Figure, case, in_fresh_process, normal_store, race

FROM_CSV = """
import sys, numpy as np, pandas as pd
frame = pd.read_csv(sys.argv[1]); y = frame.pop("label").to_numpy(); X = frame.to_numpy()
"""
FROM_ZARR = """
import sys, numpy as np, pandas as pd, zarr
group = zarr.open_group(sys.argv[1], mode="r"); X, y = group["X"][:], group["y"][:]
"""
NYSTROEM = """
from sklearn.kernel_approximation import Nystroem
F = Nystroem(gamma=0.05, n_components=200, random_state=0).fit_transform(X)
"""
MEASURE = f"""{NYSTROEM}
from sklearn.metrics.pairwise import rbf_kernel
sums = 0
for at in range(0, len(X), 2000):
    block = rbf_kernel(X[at : at + 2000], X, 0.05)
    sums += np.square([np.linalg.norm(block - F[at : at + 2000] @ F.T), np.linalg.norm(block)])
print(np.sqrt(sums[0] / sums[1]))
"""
SAVE = "\npd.DataFrame(result).to_csv(sys.argv[2])"

#: For each command: its options, and the peer's script.
COMMANDS = {
    "neighbors": (
        "",
        "from sklearn.neighbors import NearestNeighbors\n"
        "result = np.hstack(NearestNeighbors(n_jobs=-1).fit(X).kneighbors())" + SAVE,
    ),
    "classify": (
        "-k 5 --scale none",
        "from sklearn.neighbors import KNeighborsClassifier\n"
        "result = KNeighborsClassifier(n_jobs=-1).fit(X, y).predict(None)" + SAVE,
    ),
    "density": (
        "--bandwidth scott",
        "from scipy.stats import gaussian_kde\nkde = gaussian_kde(X.T)\n"
        "own = np.linalg.det(2 * np.pi * kde.covariance) ** -0.5  # Each row is left out.\n"
        "result = (len(X) * kde(X.T) - own) / (len(X) - 1)" + SAVE,
    ),
    "cluster": (
        "--clusters 4 --columns 200 --gamma 0.05",
        NYSTROEM + "from sklearn.cluster import KMeans\nresult = KMeans(4).fit_predict(F)" + SAVE,
    ),
    "approximate": (
        "--columns 200 --gamma 0.05",
        MEASURE + "import zarr; zarr.create_array(sys.argv[2], data=F)",
    ),
    "similarity": (
        "--gamma 0.05",
        """
import zarr
from sklearn.metrics.pairwise import rbf_kernel
W = zarr.create_array(sys.argv[2], shape=[len(X)] * 2, chunks=[2048] * 2, dtype=float,
                      compressors=None)
for at in range(0, len(X), 2048):
    W[at : at + 2048] = rbf_kernel(X[at : at + 2048], X, 0.05)
""",
    ),
}


def same_answer(name, ours, theirs):
    import pandas as pd
    import zarr
    from sklearn.metrics import adjusted_rand_score

    if name == "similarity":
        return np.allclose(*(zarr.open(path, mode="r")[::997] for path in (ours, theirs)))
    if name == "approximate":  # The more of the trace a factor holds, the smaller its error.
        factors = zarr.open(ours, mode="r")["factor"], zarr.open(theirs, mode="r")
        return np.linalg.norm(factors[0][:]) > 0.999 * np.linalg.norm(factors[1][:])
    found, expected = pd.read_csv(ours), pd.read_csv(theirs, index_col=0).to_numpy()
    if name == "cluster":
        scores = (
            adjusted_rand_score(found["label"], x) for x in (found["cluster"], expected[:, 0])
        )
        return next(scores) > next(scores) - 0.05
    if name == "neighbors":
        found = pd.concat([found.filter(like="distance_"), found.filter(like="neighbor_")], axis=1)
        return np.allclose(found, expected)
    return np.allclose(
        found["density" if name == "density" else "prediction"], expected[:, 0], atol=0
    )


def saved_as(source, frame, stem):
    """The path of a table, as a CSV file or converted to a store."""
    frame.to_csv(path := f"{stem}.csv", index=False)
    if source != "CSV":
        interpreter(["-m", "dkernel", "convert", path, "--out", path := f"{stem}.zarr"])
    return path


def race_command(work, arguments, script, source, rows, check):
    """`arguments` are the command's name, its DATA and its options. `check` gets both outputs."""

    def side(arguments, out):
        def run():
            shutil.rmtree(out, ignore_errors=True)
            interpreter([*arguments, out])
            return out

        return run

    suffix = "csv" if script.endswith(SAVE) else "zarr"
    workers = ["--workers", "2"] * ("workers" in source)
    ours = ["-m", "dkernel", *arguments, *workers, "--overwrite", "--out"]
    with tempfile.TemporaryDirectory() as folder:
        figure = race(
            f"`dkernel {work}`",
            side(ours, f"{folder}/ours.{suffix}"),
            {"a script": side(["-c", script, arguments[1]], f"{folder}/theirs.{suffix}")},
            2 if rows >= 10_000 else 1,
            check,
        )
    return replace(figure, column=f"{rows:,} rows, {source}")


def reading(source):
    return FROM_CSV if source == "CSV" else FROM_ZARR


@case("commands/small-csv", 500, "CSV")
@case("commands/large-csv", 20_000, "CSV")
@case("commands/large-zarr", 20_000, "zarr")
@case("commands/large-workers", 20_000, "zarr, `--workers 2`")
@case("commands/larger-csv", 100_000, "CSV", ("neighbors", "classify", "cluster"))
def commands(rows, source, names=COMMANDS):
    import pandas as pd

    points, labels, _ = blobs(rows, 12)
    frame, figures = pd.DataFrame(points).add_prefix("x").assign(label=labels), []
    with tempfile.TemporaryDirectory() as folder:
        data = saved_as(source, frame, f"{folder}/table")
        for name in names:
            options, script = COMMANDS[name]
            arguments, check = [name, data, *options.split()], partial(same_answer, name)
            figures.append(
                race_command(name, arguments, reading(source) + script, source, rows, check)
            )
    return figures


@case("commands/checks")
def checks():
    """`compare` and `info`, which only print."""
    import zarr

    scan = "import sys, zarr\nW = zarr.open_array(sys.argv[1], mode='r')\n"
    scan += "for at in range(0, W.shape[0], 2048): W[at : at + 2048]"
    options = ["--gamma", "0.05", "--methods", "uniform", "--columns", "200", "--repeats", "1"]
    with tempfile.TemporaryDirectory() as folder:
        data, matrix = f"{folder}/X.zarr", f"{folder}/W.zarr"
        group = zarr.create_group(data)
        for name, values in zip("Xy", blobs(10_000, 12), strict=False):
            group.create_array(name, data=values)
        interpreter(["-m", "dkernel", "similarity", data, "--out", matrix])
        work = {
            "`dkernel compare`, one method, 10,000 × 12": (
                ["compare", data, *options],
                [FROM_ZARR + MEASURE, data],
                lambda report, error: (
                    0.5
                    < json.loads(report)["data"][0]["results"][0]["relative_error"] / float(error)
                    < 2
                ),
            ),
            "`dkernel info --verify`, an 800 MB matrix": (
                ["info", matrix, "--verify"],
                [scan, matrix],
                lambda report, _: (
                    json.loads(report)["verified"] and not json.loads(report)["damaged"]
                ),
            ),
        }
        return [
            race(
                name,
                partial(interpreter, ["-m", "dkernel", *ours, "--json"]),
                {"a script": partial(interpreter, ["-c", *theirs])},
                2,
                check,
            )
            for name, (ours, theirs, check) in work.items()
        ]


def command(arguments):
    from dkernel.cli import main

    with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
        main([*arguments, "--json"])
    return json.loads(printed.getvalue())


@case("commands/dry-run")
def dry_runs():
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        large, small = (normal_store(f"{folder}/{n}.zarr", n, 24) for n in (2_000_000, 12_000))
        middling, out = normal_store(f"{folder}/middling.zarr", 100_000, 24), f"{folder}/out.zarr"
        for name, *arguments in [
            ("approximate", large, "--columns", "300", "--rank", "20"),
            ("similarity", small),
            ("neighbors", large, "--queries", small),
            ("neighbors", middling),
            ("density", large, "--queries", small, "--bandwidth", "scott"),
            ("cluster", large, "--clusters", "4", "--columns", "300"),
            ("convert", large),
        ]:
            shutil.rmtree(out, ignore_errors=True)
            # A plan counts what its process holds already.
            planned = in_fresh_process(command, [name, *arguments, "--out", out, "--dry-run"])[2]
            peak, _, _ = in_fresh_process(command, [name, *arguments, "--out", out])
            expected = planned["worker_bytes"] / 1e9
            work = f"Peak memory over its dry run's: `{name}`, {planned['n']:,} × 24 from zarr"
            detail = f"{peak:.2f} GB; planned {expected:.2f} GB"
            figures.append(Figure(work, peak / expected, 1.25, at_most=True, detail=detail))
    return figures
