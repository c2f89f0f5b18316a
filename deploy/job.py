"""A short job for any cluster: a low-rank approximation, neighbours and densities, into stores.

    DASK_SCHEDULER_ADDRESS=tcp://host:8786 python job.py FOLDER

FOLDER is a path or a URL that every worker can reach. Run again after a failure, it resumes.
"""

import argparse
import os

import dask.array as da
from distributed import Client

import dkernel as dk


def run(folder, rows):
    # This stands for your data, such as the path of a zarr array.
    points = da.random.default_rng(0).normal(size=(rows, 8), chunks=(rows // 4, 8))

    approximation = dk.approximate(dk.KernelMatrix(points), n_columns=100)
    approximation.to_zarr(f"{folder}/approximation.zarr")
    print(approximation)

    distances, indices = dk.NearestNeighbors(n_neighbors=5).fit(points).kneighbors()
    dk.to_zarr({"distances": distances, "indices": indices}, f"{folder}/neighbors.zarr")

    densities = dk.KernelDensity(bandwidth=0.5).fit(points).score_samples(points)
    dk.to_zarr(densities, f"{folder}/densities.zarr")
    print(f"Wrote three stores to {folder}")


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", help="where to write: a shared path, or a URL")
    parser.add_argument("--rows", type=int, default=100_000)
    return parser


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    # Without an address, Client would start a cluster whose dashboard is open to the network.
    with Client(os.environ["DASK_SCHEDULER_ADDRESS"]):
        run(options.folder, options.rows)
