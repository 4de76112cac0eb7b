import csv
import gzip
import io
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streameval as se
from streameval import files
from streameval.files import records
from tests.checks import assert_close, report_of

CLEAN = "y,p\n" + "0,0.1\n1,0.4\n0,0.625\n1,0.9\n" * 10
EXPECTED = report_of([0, 1, 0, 1] * 10, [0.1, 0.4, 0.625, 0.9] * 10)
BYTES, (HEADER, *ROWS) = CLEAN.encode(), CLEAN.splitlines()


def rows(header, form):
    return "\n".join([header, *(form.format(*row.split(","), n=n) for n, row in enumerate(ROWS, 1))])


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


FORMS = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": rows(HEADER, '{},"{}"').replace(".", ","),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": rows("y,p,Größe", "{},{},é").encode("cp1252"),
    "title rows": 'Results of "y and p\nExported: today, at noon\n\n' + CLEAN,
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n"),
    "rows of spaces": " \n" + CLEAN.replace("\n", "\n \t\n"),
    "rows of separators": ",\n" + CLEAN.replace("0.9\n", '0.9\n,\n"",""\n , \n'),
    "rows of more separators": CLEAN + ",,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": rows('"y", "p"', ' "{}", "{}"'),
    "letter case": rows(" Y,P ", "{},{}"),
    "an exact name beside another case": rows("Y,y,p", "7,{},{}"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": rows(HEADER, "{},{},"),
    "a trailing separator on the header": rows("y,p,", "{},{}"),
    "an unnamed index": rows(",y,p", "{n},{},{}"),
    "R's write.csv": rows('"","y","p"', '"{n}",{},{}'),
    "R's write.table": rows('"y" "p"', '"{n}" {} {}'),
    "R's row names": rows('"y","p"', '"{n}",{},{}'),
    "R's row names, unquoted": rows("y\tp", "{n}\t{}\t{}"),
    "quoted numbers": rows('"y","p"', '"{}","{}"'),
    "repeated unused names": rows("x,y,x,p", '"a\n1,1,1,1\n""",{},5" disk,{}'),
    "a line end in the header": rows('"a\nb",y,p', "x,{},{}"),
    "concatenated": "y,p\n" + "\n".join(ROWS[:7]) + "\ny,p\n\ufeffy,p\n" + "\n".join(ROWS[7:]),
    "TRUE and FALSE": CLEAN.replace("\n0,", "\nFALSE,").replace("\n1,", "\nTrue,"),
    "yes and no": CLEAN.replace("\n0,", "\nno,").replace("\n1,", "\nYes,"),
    "1.0 as a label": rows(HEADER, "{}.0,{}"),
    "1,0 as a label": rows("y;p", "{}.0;{}").replace(".", ","),
    "exponents": CLEAN.replace("0.1", "1e-1").replace("0.4", ".4").replace("0.9", "+9E-1"),
    "percentages": CLEAN.replace("0.1", "10%").replace("0.625", "62.5 %").replace("0.4", "40\xa0%"),
    "gzip": gzip.compress(BYTES[:11], mtime=0) + gzip.compress(BYTES[11:], mtime=0),
    "zstd": zstd(BYTES[:11]) + zstd(BYTES[11:]),
    "UTF-16 in gzip": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_give_the_clean_result(read, form):
    assert_close(read(FORMS[form]).compute(), EXPECTED)


def test_columns_whose_look_changes_a_million_rows_in_read_right(tmp_path):
    late = "TRUE;0,75;Zürich\n no ;25%;Zürich\n".encode("cp1252") + "1.0;1e0;Zürich\n".encode()
    (tmp_path / "rows").write_bytes(b"label;score;city\n" + b"0;0;7\n1;1;7\n" * 500_000 + late)
    result = files.evaluate(tmp_path / "rows", se.Sliced(se.BinaryEvaluator()), by="city").compute()
    assert result["city", 7]["count"] == 1_000_000
    assert_close(result["city", "Zürich"], report_of([1, 0, 1], [0.75, 0.25, 1]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("My title\ny;pp;q\n0;0.5;1\n", "has no column 'p'. It has 'y', 'pp' and 'q'"),
        ("0,0.5\n1,0.7\n", "give the file a row of column names"),
        ("y,p,p\n0,0.1,0.9\n", "2 columns named 'p'"),
        (CLEAN + "\n1,2.5\n", "line 43: column 'p' is 2.5, which is not a probability"),
        (
            "Title\r\n" + CLEAN + ",\r\n1,high\r\n",
            "line 44: column 'p' is 'high', which is not a real number",
        ),
        (CLEAN + "1,0_1\n", "line 42: column 'p' is '0_1'"),
        (CLEAN + "1,9007199254740993\n", "precision of float64"),
        (CLEAN + "NA,0.5\n", "line 42: column 'y' is 'NA', which is a missing value"),
        (CLEAN + "1,\n", "line 42: column 'p' is '', which is a missing value"),
        (CLEAN + "0.5,0.5\n", "line 42: column 'y' is 0.5"),
        (CLEAN + "Total,0.5\n", "line 42: column 'y' is 'Total'"),
        (CLEAN + "1,0,5\n", "line 42: the header has 2 fields, and this row 3"),
        (CLEAN + "1", "line 42: the header has 2 fields, and this row 1"),
        (CLEAN.replace(".", ","), "line 2: the header has 2 fields, and this row 3"),
        (rows("n,y,p", "{n},{},{}").replace(".", ","), "line 2: the header has 3 fields, and this row 4"),
        (rows("y,p,note", "{},{},") + "\n1,0,5,", "line 42: the header has 3 fields, and this row 4"),
        (rows("y,p", "{},{},") + "\n1,0,5", "the row has a value past|the header has 2 fields"),
        ('y,p,x\n0,0.5,"a\nb"\n7,0.5,c\n', "line 4: column 'y' is 7"),
        ('y,p,x\n0,0.5,a\n0,0.5,"a\n1,0.5,b\n', "line 3: a quote is never closed"),
        ('y;p;x\n0;0.5;a\n0;0.5;"a\n1;0.5;"b"\n', "line 3: a quote is never closed"),
        (CLEAN.encode("utf-16")[:-1], "damaged UTF-16"),
        (gzip.compress(BYTES, mtime=0)[:-6], "damaged gzip"),
        (zstd(BYTES)[:-3], "damaged zstd"),
        (b"PK\x03\x04" + bytes(20), "a damaged zip archive"),
        (b"\x80\x04\0\0\0", "is not text"),
    ],
    ids=range(26),
)
def test_a_fault_is_named_with_its_file_line_and_column(read, data, message):
    with pytest.raises(se.InputError, match=rf"rows\.txt'(?s:.)*({message})"):
        read(data)


def test_a_misspelt_column_lists_the_close_matches(read):
    with pytest.raises(se.InputError, match=re.escape("Did you mean 'score_b' or 'score_a'?")):
        read("Scores of May\ny;score_a;score_b;id\n0;1;1;1\n", y_score="score")


def test_what_was_skipped_is_logged(read, caplog):
    read("Title\n" + FORMS["concatenated"])
    assert ["is line 2" in caplog.text, "repeats its header, first on line 10" in caplog.text] == [True, True]


def test_quotes_that_may_have_swallowed_rows_get_a_note(read, caplog):
    read('y\tp\tx\n1\t1\t"one\nvalue"\n1\t0.9\t"great\n0\t0.95\tb\n1\t0.1\tmy tv is 55"\n')
    assert "from line 4 spans lines that look like rows" in caplog.text


def test_missing_values_can_be_skipped(read):
    evaluator = read(CLEAN + ",0.5\n1,NaN\n0, NULL\n1,None\n1,#DIV/0!\n", se.BinaryEvaluator(missing="skip"))
    assert_close(evaluator.compute(), {"count": 40, "skipped": 5})


def test_a_row_with_values_only_in_unused_columns_is_missing_not_blank(read):
    assert read("x,y,p\n7,,\n,,\n", se.BinaryEvaluator(missing="skip")).compute()["skipped"] == 1


def test_a_header_alone_is_no_rows(read):
    assert read("y,p").compute()["count"] == 0


def test_an_endless_row_is_refused_before_it_fills_memory(read, monkeypatch):
    monkeypatch.setattr(records, "LONGEST_LINE", 50)
    with pytest.raises(se.InputError, match="line 42: the row is longer"):
        read(CLEAN + '"' + CLEAN * 10)


@given(
    rows=st.lists(
        st.tuples(st.text('a,;\t"\r\n é', max_size=5), st.integers(0, 1), st.floats(0, 1)), max_size=8
    ),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    delimiter=st.sampled_from(",;\t"),
)
def test_whatever_pythons_csv_module_writes_is_read_back(read, rows, quoting, delimiter):
    text = io.StringIO()
    csv.writer(text, quoting=quoting, delimiter=delimiter).writerows([("x", "y", "p"), *rows])
    assert_close(
        read(text.getvalue()).compute(), report_of([row[1] for row in rows], [row[2] for row in rows])
    )
