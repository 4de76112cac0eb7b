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
from streameval.files import csv_blocks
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


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_quotes_that_would_swallow_rows_are_refused_until_their_meaning_is_given(read, delimiter, line_end):
    data = 'y,p,x\n0,0.2,plain\n1,0.9,"great\n0,0.95,b\n1,0.1,my tv is 55"\n'
    data = data.replace(",", delimiter).replace("\n", line_end)
    with pytest.raises(se.InputError, match="line 3: a quoted value spans lines that look like rows"):
        read(data)
    assert_close(read(data, quotes="text").compute(), report_of([0, 1, 0, 1], [0.2, 0.9, 0.95, 0.1]))
    assert_close(read(data, quotes="csv").compute(), report_of([0, 1], [0.2, 0.9]))


def test_stray_quotes_are_found_before_the_columns_that_are_read(read):
    with pytest.raises(se.InputError, match="line 2: a quoted value spans"):
        read('text\ty\tp\n"so it begins\t0\t0.1\nplain\t1\t0.8\nand it ends"\t0\t0.3\nplain\t1\t0.6\n')


@pytest.mark.parametrize("delimiter", ",\t")
def test_quoted_prose_may_span_lines(read, delimiter):
    prose = "Dear Ann, Bo, and Cy\nwell, yes, it broke\nthanks"
    data = f'x;y;p\n"{prose}";0;0.1\n"one\nvalue";1;0.9\n'.replace(";", delimiter)
    assert_close(read(data).compute(), report_of([0, 1], [0.1, 0.9]))


@pytest.mark.parametrize("delimiter", ",;\t ")
def test_columns_without_a_header_are_named_by_position(read, delimiter):
    data = "\n".join(ROWS).replace(",", delimiter)
    assert_close(read(data, y_true=1, y_score=2, header=False).compute(), EXPECTED)
    with pytest.raises(se.InputError, match="If the file has no header, pass header=False"):
        read(data, y_true=1, y_score=2)


def test_a_first_row_of_data_is_not_taken_for_the_header(read):
    data, columns = "1,2\n2,2\n1,1\n", {"template": se.ConfusionMatrix(), "y_true": "1", "y_pred": "2"}
    with pytest.raises(se.InputError, match=r"line 1: .* this may be a row of data"):
        read(data, **columns)
    counts = [read(data, header=header, **columns).compute()["count"] for header in (False, True)]
    assert counts == [3, 2]


def test_a_row_that_equals_the_default_header_of_pandas_still_counts(read):
    assert read("0,1\n0,1\n1,1\n", se.ConfusionMatrix(), y_true="0", y_pred="1").compute()["count"] == 2


def test_rows_that_were_sorted_above_the_header_are_refused(read):
    data = "0,0.1\n1,0.9\ny,p\n0,0.2\n"
    with pytest.raises(se.InputError, match="line 1: this looks like a row of data, but the header is below"):
        read(data)
    assert read(data, header=True).compute()["count"] == 1


def test_joined_files_must_have_their_columns_in_one_order(read):
    columns = {"template": se.ConfusionMatrix(), "y_true": "truth", "y_pred": "guess"}
    assert read('truth,guess\na,b\n"truth","guess"\nb,b\n', **columns).classes == ["a", "b"]
    for header in ("guess,truth", "\ufeffGUESS, Truth"):
        with pytest.raises(se.InputError, match="line 3: this is another header"):
            read(f"truth,guess\na,b\n{header}\nb,a\n", **columns)
    assert read("truth,guess\nthe truth,a guess\ntruth,truth\n", **columns).compute()["count"] == 2


def test_two_spellings_of_one_column_are_refused(read):
    with pytest.raises(se.InputError, match="'y' and 'Y' name the same column"):
        read(CLEAN, se.ConfusionMatrix(), y_pred="Y")


def test_missing_values_can_be_skipped(read):
    evaluator = read(CLEAN + ",0.5\n1,NaN\n0, NULL\n1,None\n1,#DIV/0!\n", se.BinaryEvaluator(missing="skip"))
    assert_close(evaluator.compute(), {"count": 40, "skipped": 5})


def test_a_row_with_values_only_in_unused_columns_is_missing_not_blank(read):
    assert read("x,y,p\n7,,\n,,\n", se.BinaryEvaluator(missing="skip")).compute()["skipped"] == 1


def test_a_header_alone_is_no_rows(read):
    assert read("y,p").compute()["count"] == 0


def test_an_endless_row_is_refused_before_it_fills_memory(read, monkeypatch):
    monkeypatch.setattr(csv_blocks, "MAX_LINE_BYTES", 50)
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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_that_shows_no_encoding_is_refused_until_it_is_named(read, encoding):
    data = "кит,кит\nёж,кит\n".encode(encoding)
    columns = {"template": se.ConfusionMatrix(), "y_true": 1, "y_pred": 2, "header": False}
    with pytest.raises(se.InputError, match=r"no byte-order mark(?s:.*)name its encoding with encoding="):
        read(data, **columns)
    assert read(data, encoding=encoding, **columns).classes == ["кит", "ёж"]
