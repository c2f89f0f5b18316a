import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dkernel.backend.arrays import spatial_order
from dkernel.backend.cpu.kdtree import CHILD, START, STOP, build_tree
from dkernel.backend.cpu.repeats import find_repeats


@st.composite
def awkward_points(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    shape = draw(st.integers(1, 6000)), draw(st.integers(1, 5))
    return draw(
        st.sampled_from(
            [
                rng.random(shape),
                np.ones(shape),
                rng.integers(0, 2, shape) * 1.0,
                2 ** rng.uniform(-400, 400, shape),
            ]
        )
    )


@given(awkward_points())
def test_leaves_partition_the_points_and_boxes_are_tight(points):
    tree, ordered, order = build_tree(points, 48, points.shape[1])
    np.testing.assert_array_equal(ordered, points[order])
    assert sorted(order) == list(range(len(points)))
    leaves = tree.nodes[tree.nodes[:, CHILD] == np.arange(len(tree.nodes))]
    assert (leaves[:, STOP] - leaves[:, START]).sum() == len(points)
    for node, box in zip(tree.nodes, tree.boxes, strict=True):
        rows = ordered[node[START] : node[STOP]]
        assert box.tolist() == [rows.min(axis=0).tolist(), rows.max(axis=0).tolist()]


@given(awkward_points())
def test_panels_are_a_permutation(points):
    assert sorted(spatial_order(points, 8)) == list(range(len(points)))


def test_repeats(rng):
    points = rng.integers(0, 5, (3000, 2)).astype(float)
    firsts, kinds, later = find_repeats(points)
    assert sorted(firsts) == sorted(np.unique(points, axis=0, return_index=True)[1])
    np.testing.assert_array_equal(points[firsts][kinds], points)
    copies = np.flatnonzero(kinds == 0)
    assert later[copies].tolist() == [*copies[1:], -1]
    assert find_repeats(rng.random((3000, 2))) is None
