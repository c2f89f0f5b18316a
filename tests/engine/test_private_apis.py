"""What the engine relies on in dask that dask does not promise. A failure names what has moved."""

import threading

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
import zarr
from dask.task_spec import Task
from dask.utils import key_split

from dkernel.engine import dask_input


def test_tasks_can_be_marked_as_data_producers():
    """`graphs.Graph._queue_as_roots` sets it."""
    task = Task("key", int)
    task._data_producer = True
    assert task.data_producer


def test_as_completed_has_a_thread_condition(client):
    """`cluster._as_finished` waits on it."""
    from distributed import as_completed

    assert isinstance(as_completed([]).thread_condition, threading.Condition)


def test_from_zarr_is_known_by_its_name(tmp_path):
    """`dask_input._store_behind` reads such an array from its store."""
    zarr.create_array(tmp_path, shape=(4, 2), dtype="f8")
    assert dask_input._store_behind(da.from_zarr(tmp_path)).shape == (4, 2)


@pytest.mark.parametrize("method", ["disk", "p2p", "tasks"])
def test_unordered_shuffles_are_known_by_their_names(method):
    """`dask_input._unordered_shuffles` looks for them."""
    frame = dd.from_pandas(pd.DataFrame({"a": range(9)}), npartitions=3)
    with dask.config.set({"dataframe.shuffle.method": method}):
        for shuffled in frame.shuffle("a"), frame.merge(frame + 1, on="a"):
            names = set(map(key_split, shuffled.__dask_graph__()))
            assert bool(names & set(dask_input.UNORDERED_TASKS)) == (method != "tasks")
