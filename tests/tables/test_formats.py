"""Formats other than CSV, against the libraries that write or read them."""

import os

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from scipy.io import arff
from sklearn import datasets

import dkernel as dk
from dkernel.engine import limits
from dkernel.tables.samples import SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_are_scikit_learns(name):
    table, expected = dk.read_table(f"sample:{name}"), getattr(datasets, f"load_{name}")()
    np.testing.assert_array_equal(table.X, expected.data)
    assert table.columns == list(expected.feature_names)
    if name in ("digits", "diabetes"):
        np.testing.assert_array_equal(table.y, expected.target)
    elif name != "linnerud":
        np.testing.assert_array_equal(table.y, expected.target_names[expected.target])


def test_parquet_keeps_its_types(tmp_path, small_plans, rng):
    frame = pd.DataFrame(rng.normal(size=(3000, 2)).astype("f4"), columns=["a", "b"])
    frame["kind"] = pd.Categorical(rng.choice(["é", "=1"], 3000))
    frame.index = rng.permutation(3000)
    frame.iloc[2500, 1] = frame.iloc[2600, 2] = None
    frame.to_parquet(path := tmp_path / "table.parquet")
    with pytest.raises(dk.InputError, match="2 missing values .* row 2500 .* column 'b'"):
        dk.read_table(path)
    table, whole = dk.read_table(path, missing="drop"), frame.dropna()
    np.testing.assert_array_equal(table.X, whole[["a", "b"]].to_numpy(), strict=True)
    assert table.y.tolist() == whole["kind"].tolist()
    assert table.ids.tolist() == list(map(str, whole.index))
    pd.DataFrame({"n": [1, 2], "on": [True, False], "y": [7, 8]}).to_parquet(path)
    assert dk.read_table(path).X.tolist() == [[1, 1], [2, 0]]


def test_arrays(tmp_path, rng):
    points, labels = rng.integers(255, size=(9, 3), dtype="u1"), np.array(list("abcabcabc"))
    np.save(tmp_path / "X.npy", points)
    np.savez_compressed(tmp_path / "set.npz", X=points, y=labels)
    np.savez(tmp_path / "sole.npz", points)
    group = zarr.open_group(tmp_path / "set.zarr")
    group["X"], group["y"] = points, np.arange(9)
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csc_matrix(points))
    expected = {"set.npz": labels.tolist(), "set.zarr": list(range(9))}
    for name in ("X.npy", "set.npz", "sole.npz", "set.zarr", "sparse.npz"):
        table = dk.read_table(tmp_path / name)
        np.testing.assert_array_equal(table.X, points.astype(float), strict=True)
        assert (None if table.y is None else table.y.tolist()) == expected.get(name)
    assert dk.read_table(tmp_path / "X.npy", label=-1).y.tolist() == points[:, 2].tolist()
    np.save(tmp_path / "vector.npy", [1.0, np.nan, 3.0])
    assert dk.read_table(tmp_path / "vector.npy", missing="drop").X.tolist() == [[1], [3]]


def test_a_large_array_in_column_order(tmp_path, small_plans, rng):
    points = np.asfortranarray(rng.normal(size=(limits.BLOCK_VALUES, 2)))
    np.savez(tmp_path / "X.npz", points)
    np.testing.assert_array_equal(dk.read_table(tmp_path / "X.npz").X, points)


def test_libsvm_stays_sparse_only_when_wide(save):
    narrow = dk.read_table(save("+1 1:0.5 3:2 # a note\n-1 2:1\n1\n", "narrow"))
    assert (narrow.X.tolist(), narrow.y.tolist()) == ([[0.5, 0, 2], [0, 1, 0], [0] * 3], [1, -1, 1])
    assert dk.read_table(save("1 2:7\n", "short"), like=narrow).X.tolist() == [[0, 7, 0]]
    with pytest.warns(UserWarning, match="1 feature that the training file lacks, such as 4"):
        assert dk.read_table(save("1 2:7 4:1\n", "more"), like=narrow).X.tolist() == [[0, 7, 0]]
    wide = dk.read_table(save("1 0:1 90000:2\n2 5:3\n", "wide"))
    assert sparse.issparse(wide.X) and wide.X.shape == (2, 90001) and wide.X[0, 90000] == 2
    queries = dk.read_table(save("1 5:4\n", "few"), like=wide)
    assert sparse.issparse(queries.X) and queries.X.shape == (1, 90001) and queries.X[0, 5] == 4


def test_arff_with_strings_accents_and_comments(save):
    path = save(
        "% note\n@RELATION r\n@attribute name string\n@ATTRIBUTE 'a b' real\n"
        "@attribute Class {'é, à',no}\n@data\n% it's a row\n'O\\'Hara', 1.5, 'é, à'\n\nx,?,no\n",
        "table.arff",
    )
    with pytest.raises(dk.InputError, match="line 10, in column 'a b'"):
        dk.read_table(path, id="name")
    table = dk.read_table(path, id="name", missing="drop")
    assert (table.X.tolist(), table.y.tolist(), table.ids.tolist()) == (
        [[1.5]],
        ["é, à"],
        ["O'Hara"],
    )


def test_unusable_files_are_named(save, tmp_path):
    np.savez(tmp_path / "pickled.npz", X=np.array([[{}]]))
    np.savez(tmp_path / "several.npz", a=[1], b=[2])
    np.savez(tmp_path / "short.npz", X=np.eye(3), y=[1])
    np.save(tmp_path / "cube.npy", np.ones((2, 2, 2)))
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").mkdir()
    for path, message in [
        (tmp_path / "pickled.npz", "pickled objects"),
        (tmp_path / "several.npz", "'a', 'b'. Save the points as X"),
        (tmp_path / "short.npz", "y in .* has 1 rows, but 3"),
        (tmp_path / "cube.npy", r"shape \(2, 2, 2\)"),
        (tmp_path / "pipe", "pipe or a device"),
        (tmp_path / "absent" / "x.zarr", "no file or store"),
        (tmp_path / "empty", "no zarr store"),
        ("sample:irises", "sample:iris,"),
        (save("x", "book.xlsx"), "book.xlsx"),
        (save("x", "cut.parquet"), "cut.parquet"),
        (save("x", "cut.npz"), "cut.npz"),
        (save("1 1:2\n1 2:3\n1 2:x\n", "bad.txt"), "Line 3 .* LIBSVM"),
        (save("1 2000000000:1\n", "huge.svm"), "at most 5,000,000"),
        (save("@attribute a real\n@data\n{1 1}\n", "sparse.arff"), "Line 3 .* sparse ARFF"),
    ]:
        with pytest.raises((dk.InputError, dk.StoreError), match=message):
            dk.read_table(path)
    assert not (tmp_path / "absent").exists()


def published(name, path):
    """(points, labels), from a reader that is told the layout."""
    if name == "heart_scale":
        points, labels = datasets.load_svmlight_file(path)
        return points.toarray(), labels
    frame = {
        "segmentation.data": lambda: pd.read_csv(path, skiprows=5, header=None)[[*range(1, 20), 0]],
        "breast-cancer-wisconsin.data": lambda: pd.read_csv(
            path, header=None, index_col=0, na_values="?"
        ).dropna(),
        "winequality-red.csv": lambda: pd.read_csv(path, sep=";"),
        "glass.arff": lambda: pd.DataFrame(arff.loadarff(path)[0]).assign(
            Type=lambda frame: frame["Type"].str.decode("ascii").str.strip("'")
        ),
        "ecoli.data": lambda: pd.read_csv(path, sep=r"\s+", header=None, index_col=0),
    }[name]()
    return frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy()


@pytest.mark.parametrize(
    ("name", "options"),
    {
        "segmentation.data": {},
        "breast-cancer-wisconsin.data": {"id": 0, "label": -1, "missing": "drop"},
        "winequality-red.csv": {"label": "quality"},
        "glass.arff": {},
        "heart_scale": {},
        "ecoli.data": {"id": 0},
    }.items(),
)
def test_files_as_their_publishers_wrote_them(data_folder, name, options):
    path = data_folder / "as-published" / name
    table, (points, labels) = dk.read_table(path, **options), published(name, path)
    np.testing.assert_allclose(table.X, points, rtol=1e-14)
    assert table.y.tolist() == labels.tolist()


ARFF = """@relation r
@attribute a numeric
@attribute 'the colour' {red, 'dark, blue', "it's"}
@attribute seen {0,1}
@attribute day date "dd/MM/yyyy"
@attribute region {NA,EU}
@data
"""


@pytest.mark.parametrize(
    "rows",
    [
        "1.5,red,0,02/01/1970,NA % a note, it's short\n0,'dark, blue',1,03/01/1970,'EU'\n"
        '3,"it\'s",1,"04/01/1970","EU"\n4,"red",0,05/01/1970,NA\n',
        "{0 1.5, 3 02/01/1970} % a note\n{1 'dark, blue',2 1,3 03/01/1970,4 EU}\n\n"
        "% between\n{0 3, 1 \"it's\", 2 1, 3 04/01/1970, 4 'EU'}\n{0 4, 3 05/01/1970}\n",
    ],
    ids=["dense", "sparse"],
)
def test_arff_is_read_as_its_header_declares(save, rows):
    table = dk.read_table(save(ARFF + rows, "table.arff"))
    assert table.columns[1:4] == [f"the colour={each}" for each in ("dark, blue", "it's", "red")]
    assert table.X.tolist() == [
        [1.5, 0, 0, 1, 0, 1],
        [0, 1, 0, 0, 1, 2],
        [3, 0, 1, 0, 1, 3],
        [4, 0, 0, 1, 0, 4],
    ]
    assert table.y.tolist() == ["NA", "EU", "EU", "NA"]


def test_a_class_in_numbers_and_a_wide_sparse_arff(save):
    header = "".join(f"@attribute w{at} numeric\n" for at in range(2000))
    header += "@attribute k {u,v}\n@attribute grade {1,2,3}\n@data\n"
    table = dk.read_table(save(header + "{7 2.5,2000 v,2001 3}\n{}\n", "wide.arff"))
    assert sparse.issparse(table.X) and (table.label, table.y.tolist()) == ("grade", [3, 1])
    assert table.X[:, [7, 2000, 2001]].toarray().tolist() == [[2.5, 0, 1], [0, 1, 0]]
    assert table.X.sum() == 4.5


def test_a_workbook(tmp_path):
    frame = pd.DataFrame({"code": [7, 8], "a": [0.1 + 0.2, 1e-9], "kind": ["u\nv", "w"]})
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        frame.to_excel(book, sheet_name="Trees", index=False, startrow=3, startcol=2)
        frame.assign(a=[1, "lost"]).to_excel(book, sheet_name="Faulty", index=False, startrow=2)
    with pytest.warns(UserWarning, match="'Trees' is read.*--sheet"):
        table = dk.read_table(path, id="code")
    np.testing.assert_allclose(table.X, frame[["a"]], rtol=1e-15)
    assert (table.ids.tolist(), table.y.tolist()) == (["7", "8"], ["u v", "w"])
    with pytest.raises(dk.InputError, match="'lost' on line 5 of sheet 'Faulty'"):
        dk.read_table(path, sheet=-1)
    with pytest.raises(dk.InputError, match="no sheet 'x'.*'Trees'"):
        dk.read_table(path, sheet="x")


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_a_sparse_matrix_as_anndata_stores_it(tmp_path, format):
    matrix = sparse.random_array((30, 2000), density=0.01, format=format, rng=0)
    root = zarr.open_group(path := tmp_path / "cells.zarr", attributes={"encoding-type": "anndata"})
    attributes = {"encoding-type": f"{format}_matrix", "shape": matrix.shape}
    group = root.create_group("X", attributes=attributes)
    for name in ("data", "indices", "indptr"):
        group[name] = getattr(matrix, name)
    assert (matrix != dk.read_table(path).X).nnz == 0
    found = dk.NearestNeighbors().fit(path / "X").kneighbors(matrix)[0]
    np.testing.assert_array_equal(found, dk.NearestNeighbors().fit(matrix).kneighbors(matrix)[0])
    group["indices"][0] = 10**6
    with pytest.raises(dk.InputError, match="not a sound sparse matrix"):
        dk.read_table(path)
