"""Column norms and stored matrices, against the usual dask recipe and pykeops."""

import itertools
import tempfile

import numpy as np
from threadpoolctl import threadpool_limits

import dkernel as dk
from benchmarks.harness import case, normal, race


def dask_kernel(points, gamma):
    import dask.array as da
    from sklearn.metrics.pairwise import rbf_kernel

    x = da.from_array(points, chunks=(2048, -1))
    return da.blockwise(
        rbf_kernel, "ij", x, "ik", x, "jk", gamma=gamma, concatenate=True, dtype=x.dtype
    )


def dask_norms(matrix):
    with threadpool_limits(1):
        return np.sqrt((matrix**2).sum(axis=0).compute())


def keops_norms(points, gamma, columns):
    from pykeops.numpy import LazyTensor

    squares = ((LazyTensor(points[:columns, None]) - LazyTensor(points[None])) ** 2).sum(-1)
    return np.sqrt((-2 * gamma * squares).exp().sum(1)[:, 0])


def agree(ours, theirs):
    return np.allclose(ours[: len(theirs)], theirs, rtol=1e-4)


def column_norms(dtype, features, target):
    x, gamma = normal(32768, features, dtype), 0.5 / features
    return race(
        f"Column norms, 32,768 × {features}, {dtype}",
        lambda: dk.KernelMatrix(x, gamma=gamma).column_norms(),
        {
            "dask": lambda: dask_norms(dask_kernel(x, gamma)),
            "pykeops": lambda: keops_norms(x, gamma, 1024),
        },
        target,
        agree,
        scale={"pykeops": 32},
    )


for dtype, targets in {"float32": (30, 12, 5), "float64": (12, 6, 2.5)}.items():
    for features, target in zip((16, 64, 256), targets, strict=True):
        case(f"matrices/norms-{dtype}-{features}", dtype, features, target)(column_norms)


@case("matrices/stored")
def stored():
    import dask.array as da

    x, gamma = normal(20_000, 16), 1 / 32
    wanted = np.sort(np.random.default_rng(0).choice(len(x), 200, replace=False))
    with tempfile.TemporaryDirectory() as folder:
        paths = (f"{folder}/{n}.zarr" for n in itertools.count())

        def our_write():
            dk.KernelMatrix(x, gamma=gamma).to_zarr(path := next(paths))
            return path

        def their_write():
            with threadpool_limits(1):
                dask_kernel(x, gamma).to_zarr(path := next(paths))
            return path

        last = []

        def same_store(*stores):
            last[:] = stores
            return agree(*(da.from_zarr(path)[-1].compute() for path in stores))

        name = "A stored 20,000² float32 matrix"
        figures = [race(f"{name}: write", our_write, {"dask": their_write}, 2, same_store)]
        ours, theirs = last
        return figures + [
            race(
                f"{name}: column norms",
                lambda: dk.StoredMatrix(ours).column_norms().compute(),
                {"dask": lambda: dask_norms(da.from_zarr(theirs))},
                3,
                agree,
            ),
            race(
                f"{name}: gather 200 columns",
                lambda: dk.StoredMatrix(ours).columns(wanted).compute(),
                {"dask": lambda: da.from_zarr(theirs)[:, wanted].compute()},
                5,
                agree,
            ),
            *(
                race(
                    f"{name}: each row's 10 largest, {whose} store",
                    lambda path=path: dk.StoredMatrix(path).neighbors(10)[1].compute(),
                    {"dask": lambda: da.from_zarr(theirs).argtopk(11).compute()[:, 1:]},
                    3,
                    lambda found, expected: (found == expected).mean() > 0.999,
                )
                for whose, path in (("dkernel's", ours), ("dask's", theirs))
            ),
        ]
