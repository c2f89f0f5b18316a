"""How the stores in this folder were written, by dkernel 0.1.0 (commit 8f6f194).

They must always open whole, so never write them again. `returned.npz` holds the inputs, and what
that version returned in memory.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

import dkernel as dk
from dkernel import storage

COMMANDS = {
    "similarity": "similarity points.csv --gamma 0.5",
    "approximate": "approximate points.csv --gamma 0.5 --columns 6",
    "neighbors": "neighbors points.csv -k 2",
    "classify": "classify points.csv -k 1",
    "density": "density points.csv --bandwidth 1",
    "cluster": "cluster points.csv --clusters 2",
    "convert": "convert points.csv",
}


def gaussian(A, B):
    return np.exp(-0.5 * ((A[:, None] - B) ** 2).sum(axis=2))


def main(folder):
    assert dk.__version__ == "0.1.0"
    X = np.random.default_rng(0).normal(size=(20, 3)).round(3)
    X[10:] += 2
    sparse = csr_array(np.where(X > 0.5, X, 0))
    W = dk.KernelMatrix(X, gamma=0.5)
    returned = {"X": X}
    stored = W.to_zarr(folder / "matrix")
    dk.KernelMatrix(X.astype("f4"), gamma=0.5).to_zarr(folder / "matrix-float32")
    sources = {
        "dense": W,
        "sparse": dk.KernelMatrix(sparse, gamma=0.5),
        "stored": stored,
        "function": dk.KernelMatrix(X, kernel=gaussian),
    }
    for name, source in sources.items():
        A = dk.approximate(source, n_columns=6, rank=4)
        A.to_zarr(folder / f"lowrank-{name}")
        returned[f"{name}-factor"] = np.asarray(A.factor)
        returned[f"{name}-indices"] = A.indices
    dk.to_zarr(W.column_norms(), folder / "result")
    dk.to_zarr(X[:, 0], folder / "overwritten")
    dk.to_zarr(X[:, 1], folder / "overwritten", overwrite=True)
    dk.to_zarr({"X": X, "positive": X[:, 0] > 0, "row": np.arange(20)}, folder / "results")
    writer = storage.begin(folder / "partial", "result", storage.ArraySpec((20,), "f8", (8,)), "a")
    writer.sink().write((0,), X[:8, 0])
    with tempfile.TemporaryDirectory() as scratch:
        lines = [f"p{i},{a},{b},{c},{'aé'[i // 10]}" for i, (a, b, c) in enumerate(X)]
        Path(scratch, "points.csv").write_text("\n".join(["id,u,v,w,label", *lines]), "utf-8")
        for name, command in COMMANDS.items():
            program = [sys.executable, "-c", "from dkernel.cli import program; program()"]
            options = ["--id", "id", "--label", "label", "--out", "x.zarr"]
            subprocess.run([*program, *command.split(), *options], cwd=scratch, check=True)
            os.rename(Path(scratch, "x.zarr"), folder / f"command-{name}")
    np.savez_compressed(folder / "returned.npz", **returned)


if __name__ == "__main__":
    main(Path(__file__).parent)
