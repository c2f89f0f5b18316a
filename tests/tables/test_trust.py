"""Files that change under the reader, or that ask for far more memory than their size."""

import bz2
import gzip
import lzma
import os
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dkernel as dk
from dkernel.engine import limits
from dkernel.storage import Sink
from dkernel.tables import convert, delimited, input_file, parser
from dkernel.tables.columns import choose_roles
from dkernel.tables.formats import open_source
from dkernel.tables.source import ReadOptions

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_text(save, suffix):
    path = save(COMPRESSORS[suffix](b"a,b\n1,2.5\n"), f"table.csv.{suffix}")
    assert dk.read_table(path).X.tolist() == [[1, 2.5]]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("first.csv.gz", ""),
        ("first.csv.bz2", ""),
        ("first.csv.xz", ""),
        ("late.csv.gz", "a,b\n" + "1.5,2\n" * 20_000),
        ("quoted.csv.gz", "a,b\n" + "1.5,u\n" * 20_000 + '1,"u\n'),
        ("header.arff.gz", "@relation r\n"),
        ("late.svm.gz", "1 1:2\n" * 20_000),
    ],
    ids=lambda value: value[:14],
)
def test_a_line_of_4_gb_is_refused_in_little_memory(save, monkeypatch, name, start):
    monkeypatch.setattr(input_file, "MAX_LINE", 1_000_000)
    compress = COMPRESSORS[name.rpartition(".")[2]]
    path = save(compress(start.encode()) + compress(b"1" * 10**6) * 4000, name)
    tracemalloc.start()
    try:
        with pytest.raises(dk.InputError, match="a line of more than 1,000,000 characters"):
            dk.read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("index", [2**31 - 2, 2**31 - 1, 2**31, 2**64])
def test_a_huge_libsvm_index_is_refused(save, index):
    with pytest.raises(dk.InputError, match="at most 5,000,000"):
        dk.read_table(save(f"1 1:1 {index}:1\n2 2:1\n", "huge.svm"))


def test_sparse_archives_are_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 2 << 30)
    path = tmp_path / "sparse.npz"
    np.savez(path, format="csr", shape=[1, 2], data=[1.0], indices=[10**9], indptr=[0, 1])
    with pytest.raises(dk.InputError, match="damaged sparse matrix"):
        dk.read_table(path)
    np.savez(path, format="coo", shape=[2**31 - 1, 2], data=[1.0], row=[0], col=[0])
    with pytest.raises(dk.InputError, match="would take .* of memory"):
        dk.read_table(path)
    np.savez(path, format="coo", shape=[2, 2**31 - 1], data=[1.0], row=[0], col=[0])
    with pytest.raises(dk.InputError, match="at most 5,000,000"):
        dk.read_table(path)


def test_a_small_parquet_file_of_huge_contents_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_BYTES", 0)
    monkeypatch.setattr(limits, "free_memory", lambda: 10**7)
    for columns in [
        {"a": np.zeros(10**6)},
        {"a": [1.0], "label": ["x" * 10**7]},
        {"a": np.ones(1000), "label": pd.Categorical(["x" * 10**5] * 1000)},
    ]:
        pd.DataFrame(columns).to_parquet(path := tmp_path / "table.parquet", compression="zstd")
        with pytest.raises(dk.InputError, match="would take .* of memory"):
            dk.read_table(path)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_replaced_after_its_header_was_read_is_refused(tmp_path, kind):
    path = tmp_path / f"table.{kind}"
    frame = pd.DataFrame({"a": [1.5], "b": [2.5]})
    getattr(frame, f"to_{kind}")(path, index=False)
    source = open_source(path, ReadOptions())
    getattr(frame[["b", "a"]], f"to_{kind}")(tmp_path / "new", index=False)
    os.replace(tmp_path / "new", path)
    with pytest.raises(dk.InputError, match="changed while it was being read"):
        list(source.blocks(choose_roles(source, ReadOptions())))


def test_a_conversion_keeps_no_chunk_of_a_file_that_changed(save, tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_CHUNK_ROWS", 16)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 100)
    path = save("a,b\n" + "1.5,2\n" * 9000)
    write = Sink.write

    def write_and_edit(*arguments):
        write(*arguments)
        with open(path, "r+b") as file:
            file.seek(-2, os.SEEK_END)
            file.write(b"3")

    monkeypatch.setattr(Sink, "write", write_and_edit)
    source = open_source(path, options := ReadOptions())
    target = convert.Target(tmp_path / "X.zarr")
    with pytest.raises(dk.InputError, match="changed while it was being read"):
        convert.convert_table(source, choose_roles(source, options), options, target)
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]


def test_arrows_lack_of_memory_is_put_in_words(save, monkeypatch):
    def fail(*arguments):
        raise pa.ArrowMemoryError("In CSV column #927: malloc of size 900032 failed")

    monkeypatch.setattr(parser.csv, "read_csv", fail)
    with pytest.raises(dk.InputError, match="not enough memory .* as .npy"):
        dk.read_table(save("a,b\n1,2\n"))
