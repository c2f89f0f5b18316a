"""How a case is declared, timed and judged."""

import gzip
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CASES = {}
#: A side that takes longer than this is timed once, since warming up no longer matters.
LONG_SECONDS = 5


@dataclass
class Figure:
    """A measured value against its target: a least value, or with `at_most` a greatest."""

    work: str
    value: float
    target: float
    unit: str = "×"
    at_most: bool = False
    detail: str = ""
    #: Figures of the same work under several conditions make one row, with a column for each.
    column: str = ""

    @property
    def margin(self):
        """Above 1 if the target is met."""
        more, less = (self.target, self.value) if self.at_most else (self.value, self.target)
        return more / less if less else np.inf * (1 if more >= 0 else -1)


def case(name, *arguments, **options):
    """Register `function(*arguments, **options)`, which gives a `Figure` or a list of them."""

    def register(function):
        CASES[name] = lambda: function(*arguments, **options)
        return function

    return register


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def race(work, ours, peers, target, check, scale=None, warm=None, grace=0):
    """How many times faster `ours` is than the fastest of `peers`, a dict of functions.

    The sides alternate, and each gets its best of three runs after a first one. `check(our result,
    that peer's result)` must hold. `scale` multiplies the time of peers that do part of the work.
    `warm` is a small run of ours, so that a long one is not charged for compiling. Our time is
    counted less `grace` seconds, as far as it is behind the peer's.
    """
    (warm or ours)()
    sides, best, results = {"dkernel": ours, **peers}, {}, {}
    for turn in range(4):
        for name, function in sides.items():
            seconds, results[name] = timed(function)
            best[name] = min(best.get(name, np.inf), seconds)
        factors = {name: (scale or {}).get(name, 1) for name in peers}
        fastest = min(peers, key=lambda name: best[name] * factors[name])
        lead = best[fastest] * factors[fastest]
        sides = {
            name: function
            for name, function in sides.items()
            if best[name] < LONG_SECONDS
            and (name == "dkernel" or best[name] * factors[name] < (2 if turn else 10) * lead)
        }
    assert check(results["dkernel"], results[fastest]), f"{work}: the answers differ"
    scaled = ", scaled from a part" if factors[fastest] != 1 else ""
    detail = f"{duration(best['dkernel'])}; {fastest} {duration(lead)}{scaled}"
    counted = min(best["dkernel"], max(lead, best["dkernel"] - grace))
    return Figure(work, lead / counted, target, detail=detail)


def on_all_cores(function, items):
    """A peer's `map`, with a BLAS thread for each of its own."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def _watched(function, arguments):
    seconds, result = timed(lambda: function(*arguments))
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9, seconds, result


def in_fresh_process(function, *arguments):
    """(peak memory in GB, seconds, result) of a module-level function in a new interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watched, function, arguments).result()


def normal(rows, features, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, features), dtype)


def normal_store(path, rows, features, dtype=np.float32):
    """Normal rows in a zarr array with zarr's default compression, in chunks of about 16 MB."""
    import dask.array as da

    chunks = (2**24 // (features * np.dtype(dtype).itemsize), features)
    rows = da.random.default_rng(0).standard_normal((rows, features), chunks=chunks, dtype=dtype)
    rows.to_zarr(path)
    return path


def standardised(points):
    spread = points.std(axis=0)
    return (points - points.mean(axis=0)) / np.where(spread > 0, spread, 1)


def data_folder():
    return Path(os.environ["DKERNEL_DATA"])


def real(name):
    """(float64 points, labels) of a set in `real/`."""
    with np.load(data_folder() / "real" / f"{name}.npz") as arrays:
        return arrays["X"].astype(float), arrays["y"]


def fashion_mnist(part):
    """(float32 pixels in [0, 1], labels) of the "train" or "t10k" part, from Debian's package."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784).astype(np.float32) / 255, labels[8:]
