"""Which columns are used, and how queries are matched to a training table."""

import numpy as np
import pytest

import dkernel as dk
from dkernel.engine.results import collect
from dkernel.tables.read import open_table
from dkernel.tables.source import ReadOptions

TRAINING = "code,a,b,Class\n007,1,10,u\n008,3,30,v\n009,5,20,u\n"


@pytest.mark.parametrize(
    ("header", "options", "columns", "label"),
    [
        ("a,b,c", {}, ["a", "b", "c"], None),
        ("a,TARGET,c", {}, ["a", "c"], "TARGET"),
        ("a,b,Y", {}, ["a", "b"], "Y"),
        ("x,y,label", {}, ["x", "y"], "label"),
        ("x,y,z", {"label": False}, ["x", "y", "z"], None),
        ("a,b,label", {"label": "A"}, ["b", "label"], "a"),
        ("a,b,c", {"label": 0}, ["b", "c"], "a"),
        ("a,b,c", {"label": "-1", "drop": "a"}, ["b"], "c"),
        ("a,b,c", {"drop": ["a,c"]}, ["b"], None),
        ("a,0,c", {"label": "0"}, ["a", "c"], "0"),
        ("a,b,label", {"drop": ["label"], "id": 0}, ["b"], None),
    ],
)
def test_the_label_and_the_features(save, header, options, columns, label):
    table = dk.read_table(save(f"{header}\n1,5,3\n4,2,9\n"), **options)
    values = dict(zip(header.split(","), [[1, 4], [5, 2], [3, 9]], strict=True))
    assert (table.columns, table.label) == (columns, label)
    assert table.X.T.tolist() == [values[name] for name in columns]
    assert (None if table.y is None else table.y.tolist()) == values.get(label)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,p,q\n" + "".join(f"1,u{n},v{n}\n" for n in range(21)) * 2, {}, "'p', 'q'.*--drop"),
        ("a,p,label\n" + "".join(f"1,u{n},v\n" for n in range(9)), {}, "ids: 'p' .*--drop"),
        ("a,b\n1,2\n", {"features": "a", "label": "a"}, "both a feature and the label"),
        ("a,class,label\n1,2,3\n", {}, "'class', 'label' .* --label"),
        ("a,b\n1,2\n", {"label": "c"}, "no column 'c' for --label.*'a', 'b'"),
        ("a,b\n1,2\n", {"drop": [2]}, "no column 2 for --drop.*0 to 1"),
        ("a,a,b\n1,2,3\n", {"label": "a"}, "2 columns named 'a'"),
        ("a,b\n1,2\n", {"drop": ["a"], "label": "b"}, "no column left"),
        ("a,b\n1,2\n", {"missing": "fill"}, "missing must be one of"),
        ("a,b\n1,\n?,2\n", {"missing": "drop"}, "No row is complete"),
    ],
)
def test_a_bad_choice_is_named(save, text, options, message):
    with pytest.raises(dk.InputError, match=message):
        dk.read_table(save(text), **options)


@pytest.mark.parametrize(
    ("text", "labels", "ids"),
    [
        ("B ,note,a\n30,new,1\n", None, None),
        ("class,b,code,a\nv,30,010,1\n", ["v"], ["010"]),
        ("a,b,Class\n1,30,?\n", None, None),
        ("1,30\n", None, None),
        ("010,1,30\n", None, ["010"]),
        ("010,1,30,v\n", ["v"], ["010"]),
    ],
)
def test_queries_are_matched_and_scaled_as_the_training_table(save, text, labels, ids):
    training = dk.read_table(save(TRAINING), id="code", scale="minmax")
    assert training.ids.tolist() == ["007", "008", "009"]
    queries = dk.read_table(save(text, "queries.csv"), like=training)
    assert queries.X.tolist() == [[0, 1]]
    assert [None if each is None else each.tolist() for each in (queries.y, queries.ids)] == [
        labels,
        ids,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,c\n1,2\n", "lacks 1 feature .*'b'"),
        ("1\n", "1 column, but"),
        ("a,b\n1,u\n", "not numbers"),
    ],
)
def test_queries_with_other_features_are_refused(save, text, message):
    with pytest.raises(dk.InputError, match=message):
        dk.read_table(save(text, "queries.csv"), like=dk.read_table(save(TRAINING), id=0))


def test_labels_of_queries_are_spelled_as_in_training(save):
    training = dk.read_table(save("a,label\n1,1.50\n2,other\n"))
    assert dk.read_table(save("a,label\n1,1.50\n", "new.csv"), like=training).y.tolist() == ["1.50"]


@pytest.mark.parametrize("container", ["npy", "zarr"])
def test_a_store_is_scaled_in_blocks(put, rng, small_plans, container):
    points = np.column_stack(
        [rng.normal(1e8, 2, 5000), np.full(5000, 0.1), rng.integers(3, size=5000)]
    )
    table = open_table(put(points, container), ReadOptions(label=-1), "standard")
    assert table.X.lazy
    scaled, labels = collect("read", table.X, table.y)
    expected = (points[:, 0] - points[:, 0].mean()) / points[:, 0].std()
    np.testing.assert_allclose(scaled[:, 0], expected, atol=1e-6)
    assert not scaled[:, 1].any() and (labels == points[:, 2]).all()
