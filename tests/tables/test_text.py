"""Text tables as people save them."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dkernel as dk
from dkernel.tables import delimited, input_file

pytestmark = pytest.mark.usefixtures("any_block_size")

HEADER, BODY = "a,b,kind\n", "1.5,-2000.25,café\n3,4e-3,thé\n0.125,6,café\n"
CLEAN, X, Y = HEADER + BODY, [[1.5, -2000.25], [3, 0.004], [0.125, 6]], ["café", "thé", "café"]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("2000", "2.000"),
    "thousands spaces": EUROPEAN.replace("2000", "2\u00a0000"),
    "thousands commas": CLEAN.replace("-2000.25", '"-2,000.25"'),
    "quoted decimal commas": 'a,b,kind\n"1,5","-2000,25",café\n3,"0,004",thé\n"0,125",6,café\n',
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "one space": CLEAN.replace(",", " "),
    "runs of spaces": "".join(f"  {line} \n" for line in CLEAN.replace(",", "  \t ").splitlines()),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "bare separators": CLEAN + ",,\n,,\n",
    "a title": "Drinks of 2020\n\n" + CLEAN,
    "a padded title": "Drinks,,\n,,\n" + CLEAN,
    "a title with a comma": "Drinks, 2020\n" + CLEAN,
    "two header rows": "Sizes,,Other\n" + CLEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "comments": "# from a till\n" + CLEAN.replace("thé\n", "thé\n# later\n"),
    "a commented header": "# " + CLEAN,
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",café", ', "café"'),
    "a separator at each end": CLEAN.replace("\n", ",\n"),
    "a separator after rows only": HEADER + BODY.replace("\n", ",\n"),
    "separate accents": CLEAN.replace("café", "cafe\u0301", 1),
    "a typographic minus": CLEAN.replace("-2000", "\u22122000"),
    "pandas' index": ",a,b,kind\n" + "".join(f"{i},{x}\n" for i, x in enumerate(BODY.split())),
    "R's row names": HEADER + "".join(f'"{i + 1}",{x}\n' for i, x in enumerate(BODY.split())),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_file_reads_as_the_clean_one(save, form):
    table = dk.read_table(save(FORMS[form]))
    assert (table.X.tolist(), table.y.tolist(), table.columns) == (X, Y, ["a", "b"])
    assert table.rows.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "options", "points", "labels"),
    [
        (BODY, {}, X, Y),
        ("Drinks\n\n" + BODY, {}, X, Y),
        ("1\n2.5\n", {}, [[1], [2.5]], None),
        ("height\n1\n2.5\n", {}, [[1], [2.5]], None),
        ("y\n1\n2.5\n", {}, [[1], [2.5]], None),
        ("1,5\n2,7\n", {}, [[1, 5], [2, 7]], None),
        ("x\n1,5\n2,7\n", {"separator": ";"}, [[1.5], [2.7]], None),
        ("1,5\n2,07\n", {"separator": ","}, [[1, 5], [2, 7]], None),
        ("x\n1\n# later\n2.5\n", {}, [[1], [2.5]], None),
        ("k,a,\n#f00,1,\n#0f0,3,\n", {}, [[1], [3]], ["#f00", "#0f0"]),
        ('a  k\n1  "x  y"\n2  z\n', {"separator": " "}, [[1], [2]], ["x  y", "z"]),
        ("1,2,3\n4,5,6\n", {}, [[1, 2, 3], [4, 5, 6]], None),
        ("0,1,2\n.5,.6,.7\n", {}, [[0.5, 0.6, 0.7]], None),
        ("0,1\n.5,.6\n", {"header": True}, [[0.5, 0.6]], None),
        ("0,1\n.5,.6\n", {"header": False}, [[0, 1], [0.5, 0.6]], None),
        ("label,400,410\nu,1,2\nv,3,5\n", {}, [[1, 2], [3, 5]], ["u", "v"]),
        ("#f00,1,2\n#0f0,3,5\n", {"header": False}, [[1, 2], [3, 5]], ["#f00", "#0f0"]),
        ("a;b\n1,234;2\n", {"decimal": ","}, [[1.234, 2]], None),
        ("a;b\n1,234;2\n", {"decimal": "."}, [[1234, 2]], None),
        (
            'a,k\n1,"x,\ny"\n2,"5"" disk"\n3,6" pipe\n',
            {},
            [[1], [2], [3]],
            ["x,\ny", '5" disk', '6" pipe'],
        ),
        ("a,label\n1,+1\n2,-1.0\n", {}, [[1], [2]], [1, -1]),
        ("a,label\n1,07\n2,7\n", {}, [[1], [2]], ["07", "7"]),
        ("a,label\n1,None\n2,inf\n", {}, [[1], [2]], ["None", "inf"]),
        ("a,label\n1,9007199254740993\n", {}, [[1]], ["9007199254740993"]),
    ],
)
def test_small_layouts(save, text, options, points, labels):
    table = dk.read_table(save(text), **options)
    assert table.X.tolist() == points
    assert (None if table.y is None else table.y.tolist()) == labels


@pytest.mark.parametrize(("last", "first"), [("2.5", 1.0), ("X", "+1")])
def test_a_late_label_widens_the_earlier_ones(save, last, first):
    labels = dk.read_table(save("a,label\n" + "1,+1\n" * 50 + f"2,{last}\n")).y.tolist()
    assert labels[0] == first and type(labels[0]) is type(first) and str(labels[-1]) == last


YEARS = "2019,2020,2021\n" + "5,3,9\n" * 6
REFUSED = [
    ("", "no rows of numbers"),
    (HEADER, "no rows of numbers"),
    ("a;b\n1,234;2\n", r"'1,234' on line 2 .* may mean 1234 or 1.234.*--decimal"),
    ("a;b\n1.234;2\n", "may mean 1.234 or 1234"),
    ("a;b\n1,5;2,5\n3.5;4\n", r"'3.5' on line 3 .* column 'a'.*--decimal"),
    ("a,b\n1,5,2,5\n3,5,4,5\n", "Line 1 .* names 2 columns, but line 2 has 4 values"),
    ("x\n1,5\n2,7\n", "names 1 column.*--separator"),
    (CLEAN + "\n7,8\n", "Line 6 .* has 2 values .* 3 columns"),
    (CLEAN + "7,8,a,b\n", "Line 5 .* has 4 values"),
    ("1,2\n" + BODY, "Line 1 .* has 2 values"),
    (CLEAN.replace("1.5", "about 2"), "'about 2' on line 2 .* column 'a', is not a number"),
    (CLEAN.replace("1.5", "1_5"), "'1_5' on line 2"),
    (BODY.replace("1.5", "#DIV/0!"), "Line 1 .* '#DIV/0!' .* header or a faulty row"),
    (HEADER + "cm,kg,\n" + BODY, "'cm' on line 2"),
    (CLEAN.replace("0.125", "inf"), "infinite value on line 4, in column 'a'"),
    (CLEAN.replace(",café\n3", ',"café\n3'), "Line 2 .* quote that is never closed"),
    ("k,a\nu,1\nv,2\nTotal,3\n", "last row .* totals"),
    (YEARS, "Line 1 .* counts up .*--header or --no-header"),
    ("0,1\n.5,.6\n", "counts up"),
    ("400.5,412,431.25\n" + "0.5,0.3,0.9\n" * 6, "Line 1 .* counts up .*--header"),
    ("1,5\n2,07\n", "'2,07' on line 2 .* one number or two.*--separator"),
    (CLEAN + "#N/A,1\n", "Line 5 .* has 2 values"),
    (CLEAN.encode("cp1252"), "not UTF-8 text.*--encoding"),
    (CLEAN.encode("utf-16"), "not UTF-8 text.*--encoding"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED)
def test_what_is_faulty_or_ambiguous_is_named(save, content, message):
    with pytest.raises(dk.InputError, match=message):
        dk.read_table(save(content))


def test_missing_values_are_counted_or_left_out(save):
    path = save('Title\n\na,b,kind\n1,2,"u\nv"\n\n3,?,u\n4,5,v\nNA,,u\n6,7,\n8,9,v\n')
    message = "4 missing values in 3 rows, the first on line 7, in column 'b'.*--missing drop"
    with pytest.raises(dk.InputError, match=message):
        dk.read_table(path)
    table = dk.read_table(path, missing="drop")
    assert (table.rows.tolist(), table.dropped) == ([0, 2, 5], 3)
    assert (table.X.tolist(), table.y.tolist()) == ([[1, 2], [4, 5], [8, 9]], ["u\nv", "v", "v"])
    assert len(dk.read_table(path, drop=["a", "kind"], missing="drop").X) == 4


def test_a_fault_far_below_the_start_has_its_line(save, monkeypatch):
    monkeypatch.setattr(input_file, "HEAD_SIZE", 20)
    with pytest.raises(dk.InputError, match="'x' on line 63 "):
        dk.read_table(save("a,b\n" + "1,2\n" * 30 + "\n" + "1,2\n" * 30 + "3,x\n"))


def test_gzip_encodings_and_odd_names(save):
    save("a,b\n9,9\n", "run1.csv")
    for path, options in [
        (save(gzip.compress(CLEAN.encode()), "table.CSV.GZ"), {}),
        (save(CLEAN.encode("cp1252"), "it's; *.csv"), {"encoding": "cp1252"}),
        (save(CLEAN.encode("utf-16"), "run[1].csv"), {"encoding": "utf-16"}),
    ]:
        table = dk.read_table(path, **options)
        assert (table.X.tolist(), table.y.tolist()) == (X, Y)
    with pytest.raises(dk.StoreError, match="cut.csv.gz"):
        dk.read_table(save(gzip.compress(CLEAN.encode() * 99)[:-20], "cut.csv.gz"))


@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.floats(-1, 1).map(lambda value: round(value, 2)),
            st.text("ab ,;\"'\t=é", max_size=5).map(lambda text: f"x{text}y"),
        ),
        min_size=1,
        max_size=6,
    ),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_whatever_a_csv_writer_writes_comes_back_exactly(save, rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("a", "b", "k"), *rows])
    table = dk.read_table(save(text.getvalue()))
    np.testing.assert_array_equal(table.X, [row[:2] for row in rows])
    assert table.y.tolist() == [row[2] for row in rows]


@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["", "\n", "\n\n", "  \n", ",,\n", "# so, far\n", "# a, b, c\n"]),
            st.text('a \n",#', max_size=6).map(lambda text: f"x{text}y"),
            st.sampled_from(["", ",", ", ,"]),
        ),
        max_size=8,
    ),
    padding=st.sampled_from(["", " "]),
    fault=st.sampled_from(["1,x,u", "1,,u", "1,2", "1,2,u,v", "1,inf,u"]),
)
def test_rows_and_lines_are_counted_through_anything_between(save, rows, padding, fault):
    text = "a,b,k\n" + "0.5,1,u\n" * 9
    for at, (before, label, after) in enumerate(rows):
        text += '{}{},1,{}"{}"{}\n'.format(before, at, padding, label.replace('"', '""'), after)
    table = dk.read_table(save(text))
    assert table.X[9:, 0].tolist() == list(range(len(rows)))
    assert table.y[9:].tolist() == [label for _, label, _ in rows]
    line = text.count("\n") + 1
    with pytest.raises(dk.InputError, match=rf"[Ll]ine {line}\b"):
        dk.read_table(save(text + fault))


@pytest.mark.parametrize(
    ("separator", "last", "expected"),
    [
        (",", '"1,234.5"', "'1,234.5' on line 42.*--decimal"),
        (",", "1 234.5", 1234.5),
        (",", "+1.5E+2", 150),
        (",", " −2 ", -2),
        (",", "2020-01-02", "'2020-01-02' on line 42"),
        (",", "nan(1)", r"'nan\(1\)' on line 42"),
        (",", "-NAN", "1 missing value .* line 42"),
        (",", "1e999", "infinite value on line 42"),
        (";", "1,5", 1.5),
        (";", "1.234", "'1.234' on line 42 .* may mean"),
        ("\t", "1,5", "'1,5' on line 42 .*--decimal ,"),
    ],
)
def test_a_number_in_a_style_that_the_start_does_not_show(
    save, monkeypatch, separator, last, expected
):
    monkeypatch.setattr(input_file, "HEAD_SIZE", 20)
    path = save(("a,b\n" + "5,2\n" * 40).replace(",", separator) + f"7{separator}{last}\n")
    if isinstance(expected, str):
        with pytest.raises(dk.InputError, match=expected):
            dk.read_table(path)
    else:
        assert dk.read_table(path).X.tolist() == [[5, 2]] * 40 + [[7, expected]]


def test_the_first_fault_is_named_however_tasks_are_run(save, monkeypatch):
    monkeypatch.setattr(delimited, "_WORK_PER_BYTE", 1e9)
    with pytest.raises(dk.InputError, match="'x' on line 32 "):
        dk.read_table(save("a,b\n" + "1,2\n" * 30 + "3,x\n" + "1,2\n3,y\n1,2\n" * 20))
