"""Column norms and stored matrices, against tuned NumPy, the usual dask recipe and others."""

import itertools
import tempfile

import numpy as np
from threadpoolctl import threadpool_limits

import dkernel as dk
from benchmarks.harness import case, normal, on_all_cores, race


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


def numpy_norms(points, gamma, side=512):
    """One triangle, in squares that fit the cache, each from one product and one `exp`."""
    halves = (points**2).sum(axis=1, keepdims=True) / 2
    ones = np.ones_like(halves)
    left, right = 4 * gamma * np.hstack([points, -halves, ones]), np.hstack([points, ones, -halves])

    def strip(top):
        sums, rows = np.zeros(len(points)), slice(top, top + side)
        for first in range(top, len(points), side):
            columns = slice(first, first + side)
            squares = left[rows] @ right[columns].T
            np.exp(squares, out=squares)
            sums[rows] += squares @ ones[columns, 0]
            if first > top:
                sums[columns] += ones[rows, 0] @ squares
        return sums

    return np.sqrt(sum(on_all_cores(strip, range(0, len(points), side))))


def tensorstore_array(path):
    import tensorstore

    return tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}"}).result()


def tensorstore_norms(path, side=256):
    array = tensorstore_array(path)

    def strip(top):
        rows = array[top : min(top + side, array.shape[0])].read().result()
        return np.einsum("ij,ij->j", rows, rows).astype(float)

    return np.sqrt(sum(on_all_cores(strip, range(0, array.shape[0], side))))


def agree(ours, theirs):
    return np.allclose(ours[: len(theirs)], theirs, rtol=1e-4)


def column_norms(dtype, features, target):
    x, gamma = normal(32768, features, dtype), 0.5 / features
    work = f"Column norms, 32,768 × {features}, {dtype}"

    def ours():
        return dk.KernelMatrix(x, gamma=gamma).column_norms()

    libraries = {
        "dask": lambda: dask_norms(dask_kernel(x, gamma)),
        "pykeops": lambda: keops_norms(x, gamma, 1024),
    }
    return [
        race(work, ours, libraries, target, agree, scale={"pykeops": 32}),
        race(
            f"{work}, against tuned NumPy", ours, {"NumPy": lambda: numpy_norms(x, gamma)}, 2, agree
        ),
    ]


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
                {
                    "dask": lambda: dask_norms(da.from_zarr(theirs)),
                    "tensorstore on our store": lambda: tensorstore_norms(ours),
                },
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
            race(
                f"{name}: gather 200 columns, against the same rows of our store",
                lambda: dk.StoredMatrix(ours).columns(wanted).compute(),
                {"tensorstore": lambda: tensorstore_array(ours)[wanted].read().result().T},
                2,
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
