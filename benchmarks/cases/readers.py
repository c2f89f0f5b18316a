"""Each reader against its library, which is made to give the same array, on 10 MB or more."""

import os
import tempfile
from functools import partial

import numpy as np

import dkernel as dk
from benchmarks.harness import Figure, case, duration, in_fresh_process, normal, race


def mixed(rows):
    """Eight measurements, two categories, a boolean, a date and a label."""
    import pandas as pd

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(normal(rows, 8, float).round(6)).add_prefix("x")
    return frame.assign(
        new=rng.random(rows) < 0.3,
        sold=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=rows), "D"),
        colour=rng.choice(["blue", "dark green", "red"], rows),
        shop=rng.choice([f"shop {at}" for at in range(8)], rows),
        label=rng.choice(["yes", "no"], rows),
    )


def encoded(frame):
    import pandas as pd

    frame = frame.drop(columns="label")
    frame["sold"] = (frame["sold"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return np.ascontiguousarray(pd.get_dummies(frame), float)


def write_embeddings(folder, rows, files):
    import pyarrow as pa
    from pyarrow import parquet

    os.mkdir(folder)
    for part in range(files):
        values = normal(rows // files, 384, seed=part)
        lists = pa.FixedSizeListArray.from_arrays(values.ravel(), 384).cast(pa.list_(pa.float32()))
        parquet.write_table(pa.table({"embedding": lists}), f"{folder}/part-{part}.parquet")


def mixed_csv(folder):
    import pandas as pd

    mixed(200_000).to_csv(path := f"{folder}/table.csv", index=False)
    return path, "pandas", lambda: encoded(pd.read_csv(path, parse_dates=["sold"]))


def mixed_parquet(folder):
    import pandas as pd

    mixed(300_000).to_parquet(path := f"{folder}/table.parquet")
    return path, "pandas", lambda: encoded(pd.read_parquet(path))


def embeddings(folder):
    from pyarrow import parquet

    def read():
        lists = parquet.read_table(path)["embedding"].combine_chunks()
        return lists.flatten().to_numpy().reshape(len(lists), -1)

    write_embeddings(path := f"{folder}/embeddings", 80_000, 8)
    return path, "pyarrow", read


def workbook(folder):
    import pandas as pd

    mixed(100_000).to_excel(path := f"{folder}/book.xlsx", index=False)
    return path, "pandas with calamine", lambda: encoded(pd.read_excel(path, engine="calamine"))


def arff(folder):
    from numpy.lib.recfunctions import structured_to_unstructured
    from scipy.io.arff import loadarff

    header = "".join(f"@attribute x{at} numeric\n" for at in range(12))
    header = f"@relation r\n{header}@data"
    np.savetxt(
        path := f"{folder}/t.arff", normal(100_000, 12), "%f", ",", header=header, comments=""
    )
    return path, "SciPy", lambda: structured_to_unstructured(loadarff(path)[0])


def word_counts(rows):
    from scipy import sparse

    return sparse.random_array((rows, 5000), density=0.01, format="csr", rng=0)


def sparse_arff(folder):
    from scipy import sparse
    from sklearn.externals import _arff

    def read():
        with open(path) as file:
            values, rows, columns = _arff.load(file, return_type=_arff.COO)["data"]
        return sparse.csr_array((values, (rows, columns)), matrix.shape)

    matrix = word_counts(15_000)
    rows = matrix.tolil()
    with open(path := f"{folder}/table.arff", "w") as file:
        file.write("@relation r\n")
        file.writelines(f"@attribute w{at} numeric\n" for at in range(5000))
        file.write("@data\n")
        for row in zip(rows.rows, rows.data, strict=True):
            file.write("{" + ",".join(map("{} {:.8f}".format, *row)) + "}\n")
    return path, "liac-arff", read


def anndata(folder):
    import zarr
    from scipy import sparse

    matrix = word_counts(100_000)
    names = "data", "indices", "indptr"
    attributes = {"encoding-type": "csr_matrix", "shape": matrix.shape}
    group = zarr.create_group(path := f"{folder}/X.zarr", attributes=attributes)
    for name in names:
        group[name] = getattr(matrix, name)
    return path, "zarr", lambda: sparse.csr_array(tuple(group[n][:] for n in names), matrix.shape)


@case("readers/csv", "CSV with categories and dates, 200,000 × 13", mixed_csv)
@case("readers/parquet", "Parquet with categories and dates, 300,000 × 13", mixed_parquet)
@case("readers/embeddings", "a Parquet folder with a list column, 80,000 × 384", embeddings)
@case("readers/workbook", "a workbook, 100,000 × 13", workbook)
@case("readers/arff", "ARFF, 100,000 × 12", arff)
@case("readers/sparse-arff", "sparse ARFF, 750,000 values", sparse_arff)
@case("readers/anndata", "AnnData's sparse zarr, 5 million values", anndata)
def reading(work, write):
    def same(table, values):
        return table.X.shape == values.shape and abs(table.X - values).max() < 1e-9

    with tempfile.TemporaryDirectory() as folder:
        path, library, theirs = write(folder)
        ours = partial(dk.read_table, path)
        return race(f"`read_table`, {work}", ours, {library: theirs}, 0.5, same)


def search(path):
    return dk.NearestNeighbors(n_neighbors=1).fit(path).kneighbors(normal(10, 384, seed=7))


@case("readers/streaming")
def streaming():
    with tempfile.TemporaryDirectory() as folder:
        write_embeddings(path := f"{folder}/embeddings", 1_000_000, 10)
        peak, seconds, (distances, indices) = in_fresh_process(search, path)
    assert not distances.any() and indices.ravel().tolist() == list(range(700_000, 700_010))
    work = "`fit` and 10 queries on 1.5 GB of embeddings in Parquet: peak memory"
    return Figure(work, peak, 1, "GB", True, duration(seconds))
