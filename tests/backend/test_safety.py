"""Compiled code beside threads, forks, poor file systems and arrays of the wrong shape."""

import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pytest
from scipy.sparse import csr_array

import dkernel as dk
from dkernel import storage
from dkernel.backend.cpu import code_cache, machine, program
from dkernel.backend.cpu.whitening import Whitening
from dkernel.lowrank.store import KIND, load
from dkernel.matrices.kernels import RBF, Linear
from dkernel.neighbors.metric_names import metric_of
from dkernel.neighbors.nearest import Neighbors
from dkernel.neighbors.voting import Vote

NO_FLOCK = """
import errno, fcntl
import numpy as np

def flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = flock
from dkernel.backend.cpu.panels import lengths
assert lengths(np.array([[3.0, 4.0]]), np.zeros(2)) == 5
"""

FORK_WHILE_COMPILING = """
import os, signal, threading, time
import numpy as np
from dkernel.backend import compiling
from dkernel.backend.cpu import program

def hold(lock, held):
    with lock:
        held.set()
        time.sleep(0.2)

for lock in (compiling.global_compiler_lock, program._COMPILE_LOCK):
    threading.Thread(target=hold, args=(lock, held := threading.Event())).start()
    held.wait()
    if not os.fork():
        signal.alarm(60)
        from dkernel.matrices.kernels import Linear
        os._exit(0 if Linear()(np.ones((1, 2)), np.ones((1, 2))) == 2 else 1)
    assert os.wait()[1] == 0
"""


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
def test_a_cache_folder_without_locks(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", NO_FLOCK], env=environment, check=True)
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_tile_is_kept_on_disk_and_made_again_if_damaged(tmp_path, monkeypatch):
    trace, assemble = mock.Mock(wraps=code_cache._traced), mock.Mock(wraps=machine.object_code)
    monkeypatch.setattr(code_cache, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(code_cache, "_traced", trace)
    monkeypatch.setattr(machine, "object_code", assemble)

    def steps():
        """The traces and the compilations that a new process would make."""
        monkeypatch.setattr(program, "_compile", cache(inspect.unwrap(program._compile)))
        trace.reset_mock(), assemble.reset_mock()
        assert (Linear()(np.ones((3, 2)), np.ones((2, 2))) == 2).all()
        return trace.call_count, assemble.call_count

    assert (steps(), steps()) == ((1, 1), (0, 0))
    for damage in (lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes(len(b) - 99)):
        for path in tmp_path.iterdir():
            path.write_bytes(damage(path.read_bytes()))
        assert (steps(), steps()) == ((1, 1), (0, 0))
    monkeypatch.setattr(code_cache, "_SOURCE_STAMP", b"another version")
    assert (steps(), steps()) == ((1, 0), (0, 0))


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_fork_while_another_thread_compiles():
    subprocess.run([sys.executable, "-c", FORK_WHILE_COMPILING], check=True)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (dk.KernelDensity(bandwidth=0.3), "score_samples"),
        (dk.HistogramDensity(8), "score_samples"),
        (dk.KNeighborsDensity(5), "score_samples"),
        (dk.KNeighborsRegressor(), "predict"),
        (dk.KernelRidge(n_columns=30), "predict"),
    ],
)
def test_one_model_in_several_threads(rng, model, method):
    x = rng.standard_normal((1600, 2))
    ask, batches = getattr(model.fit(x, x[:, 0]), method), [x[:3], x[:200]]
    expected, interval = [ask(each) for each in batches], sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(ask, batches * 30))
    finally:
        sys.setswitchinterval(interval)
    for one, other in zip(found, expected * 30, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9)


@pytest.mark.parametrize("width", [2, 9])
def test_rows_of_another_width(width):
    rows, queries = np.ones((5, 4)), np.ones((5, width))
    for call in [
        lambda: RBF()(rows, queries),
        lambda: Linear()(csr_array(rows), csr_array(queries)),
        lambda: metric_of("euclidean").index(rows).top_k(queries, None, None),
        lambda: Whitening(np.eye(4)).apply(queries, np.zeros(4)),
    ]:
        with pytest.raises(dk.InputError, match="same features"):
            call()


@pytest.mark.parametrize("code", [-1, 2])
def test_a_label_beyond_the_classes(code):
    with pytest.raises(dk.InputError, match="label"):
        codes = np.array([[0, code]], np.int32)
        found = Neighbors(np.ones((1, 2)), np.ones((1, 2)), [codes], [], 2)
        Vote("uniform", np.arange(2), np.arange(2)).predictions(found)


@pytest.mark.parametrize("name", ["coefficients", "landmarks", "indices", "landmarks_indices"])
def test_a_saved_approximation_whose_arrays_disagree(rng, tmp_path, name):
    x = rng.random((30, 3))
    points = csr_array(x) if name == "landmarks_indices" else x
    dk.approximate(dk.KernelMatrix(points), 5).to_zarr(tmp_path / "A.zarr")
    store = storage.open_store(tmp_path / "A.zarr", None, KIND)
    values = store.arrays[name].read(slice(0, store.arrays[name].shape[0]))
    values = values + 3 if name == "landmarks_indices" else values[..., :-1]
    changed = {name: SimpleNamespace(shape=values.shape, read=values.__getitem__)}
    with pytest.raises(dk.StoreError, match="damaged"):
        load(SimpleNamespace(arrays=store.arrays | changed, attrs=store.attrs), None)


def test_the_private_parts_of_numba_that_compiling_uses():
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:  # it is re-entrant
        assert numba.njit(lambda: 1)() == 1
    dispatcher = numba.njit(_nrt=False)(lambda: np.empty(1))
    assert callable(dispatcher._cache.disable)
    with pytest.raises(numba.TypingError, match="empty"):  # without `_nrt`, nothing allocates
        dispatcher.compile(())
