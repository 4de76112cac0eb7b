"""Numbers, labels, slice values and dates."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

import streameval as se
from streameval import files
from streameval.files.cells import read_distinct
from streameval.files.slices import parse_ids
from tests.checks import assert_close, report_of

RAW = se.BinaryEvaluator(score_type="raw")


def test_a_comma_before_three_digits_is_decimal_where_the_file_shows_it(read):
    evaluator = read("y;p;w\n0;0,5;1,250\n1;1,234;2\n", RAW, sample_weight="w")
    assert (evaluator.roc_curve().thresholds[1], evaluator.compute()["weight"]) == (1.234, 3.25)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('y,p,w\n0,0.5,7\n1,0.5,"1,234"\n', "line 3: column 'w' is '1,234', whose ',' may mark thousands"),
        ("y;p;w\n0;0,5;7\n1;0,5;1.234\n", "line 3: column 'w' is '1.234', whose '.' may mark thousands"),
        ("y;p;w\n0;0,5;1.234,5\n1;0,5;1,234.5\n", "line 2: column 'w' is '1.234,5', which has thousands"),
    ],
)
def test_a_mark_that_may_group_thousands_is_refused(read, data, message):
    with pytest.raises(se.InputError, match=message):
        read(data, RAW, sample_weight="w")


def test_labels_may_differ_in_case_spaces_and_encoding(read):
    data = "y,p\nGRÜN,.9\n rot ,.2\n".encode("cp1252") + "gru\u0308n,.4\nRot,.6\n".encode()
    evaluator = read(data, se.BinaryEvaluator(pos_label="grün"))
    assert_close(evaluator.compute(), report_of([1, 0, 1, 0], [0.9, 0.2, 0.4, 0.6]))


def test_classes_that_are_listed_keep_their_case_and_may_look_missing(read):
    matrix = read("y,g\na,A\nNA,NA\nB,b\n", se.ConfusionMatrix(["a", "A", "NA", "b"]), y_pred="g")
    assert matrix.confusion_matrix().tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def test_learned_labels_keep_their_first_spelling_and_say_so(read, caplog):
    matrix = read("y,g\nCat,CAT\nno,No\n2.0,2\nNone,inf\n", se.ConfusionMatrix(), y_pred="g")
    assert (matrix.classes, matrix.compute()["accuracy"]) == ([2, "Cat", "None", "inf", "no"], 0.75)
    assert "'CAT' and 'Cat' were read as one" in caplog.text


def test_slice_values_are_text_unless_plainly_integers_or_booleans(read):
    values = ["7", "7.0", "007", "NA", "", "1.10", "TRUE", " de", "DE"]
    result = read(
        "y,p,c\n" + "".join(f"1,1,{x}\n" for x in values), se.Sliced(se.LogLoss()), by="c"
    ).compute()
    assert [value for _, value in result] == [True, 7, "007", "1.10", "DE", "NA", "de", None]


@pytest.fixture
def starts(read):
    def starts(*times, zone="UTC", **settings):
        template = se.Windowed(se.BinaryEvaluator(**settings), "1m", None, naive_timezone=zone)
        windows = read("y;p;t\n" + "".join(f"1;1;{time}\n" for time in times), template, time="t").history()
        return [start for start, _, _ in windows]

    return starts


@pytest.mark.parametrize(
    "time",
    [
        *(
            "2024-03-25 14:30:00",
            "2024-03-25T14:30",
            " 2024-03-25t14:30:00.123456789z",
            "2024-03-25 15:30+01",
        ),
        *("2024-03-25 14:30:00 UTC", "2024-03-25 09:30:07 -0500", "2024/03/25 14:30", "2024-3-25 14:30:00,5"),
        *(
            "25/03/2024 14:30",
            "3/25/2024 2:30 PM",
            "3/25/24, 2:30:00 pm",
            "25.03.2024 14:30",
            "25-03-2024 14:30",
        ),
        *("25 Mar 2024 14:30", "March 25, 2024 14:30", "25-Mar-24 14:30", "Mon, 25 Mar 2024 14:30:00 GMT"),
        *("1711377000", "1711377000.5", " 1711377000,5", "1711377000000", "1711377000000000000"),
        *("20240325143000", "202403251430", "20240325T143000Z"),
    ],
)
def test_the_usual_spellings_of_a_time(starts, time):
    expected = [datetime(2024, 3, 25, 14, 30, tzinfo=UTC)]
    assert (starts(time), starts("2024-03-25 14:30:00", time, "2024-03-25T14:30:00Z")) == (expected, expected)


@pytest.mark.parametrize("day", ["2024-03-05", "20240305", "5.3.2024", "Mar 5 2024"])
def test_a_date_is_its_midnight(starts, day):
    assert starts(day) == [datetime(2024, 3, 5, tzinfo=UTC)]


@pytest.mark.parametrize(("proof", "month"), [("25/12/2024", 3), ("12/25/2024", 5)])
def test_a_later_date_settles_the_order_of_day_and_month(starts, proof, month):
    assert starts(*["05/03/2024"] * 30, proof)[0].month == month


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2024", "05/03/2024"], "line 3: column 't' is '05/03/2024', and no date shows"),
        (["25/03/2024", "03/25/2024"], "line 3: column 't' is '03/25/2024', which is no date in the order"),
        (["45376.6"], "may be a spreadsheet's day"),
        (["202403", "202404"], "may be a year and month"),
        (["24-03-25"], "which is not a time"),
        (["2024-02-30"], "which is not a time"),
        (["2024-03-25 14:" + "9" * 30], "which is not a time"),
        (["2024-03-25 14:30 EST"], "which is not a time"),
        (["2024-03-25", ""], "line 3: column 't' is '', which is a missing value"),
        (["1e11"], "no epoch time"),
    ],
)
def test_a_doubtful_time_is_refused(starts, times, message):
    with pytest.raises(se.InputError, match=message):
        starts(*times)


def test_naive_times_follow_the_templates_zone(starts):
    assert [start.hour for start in starts("2024-07-01 12:00", "2024-07-01 12:00Z", zone="+0200")] == [10, 12]
    with pytest.raises(se.InputError, match="line 3: column 't' is '2024-07-01', which has no time zone"):
        starts("2024-07-01T12:00Z", "2024-07-01", zone=None)


def test_a_missing_time_can_be_skipped(read):
    template = se.Windowed(se.BinaryEvaluator(missing="skip"), "1d", None)
    ((_, _, report),) = read("y,p,t\n1,1,NA\n1,1,90000\n0,1,\n", template, time="t").history()
    assert_close(report, {"count": 1, "skipped": 2})


def test_a_date_with_its_hour_is_not_taken_for_epoch_seconds(starts):
    assert starts("2024032514") == [datetime(2024, 3, 25, 14, tzinfo=UTC)]


def test_each_file_has_its_own_order_of_dates_or_says_whose_it_took(tmp_path, caplog):
    for name, dates in {"a": ["25/03/2024"], "b": ["3/5/2024", "3/26/2024"], "c": ["1/2/2024"]}.items():
        (tmp_path / name).write_text("label,score,t\n" + "".join(f"1,1,{day}\n" for day in dates))

    def days(names):
        template = se.Windowed(se.LogLoss(), "1d", None, naive_timezone="UTC")
        found = files.evaluate([tmp_path / name for name in names], template, time="t")
        return [f"{start:%m-%d}" for start, _, _ in found.history()]

    assert (days("ab"), days("ac")) == (["03-05", "03-25", "03-26"], ["02-01", "03-25"])
    assert "c' shows the order of day and month, so that of" in caplog.text
    with pytest.raises(se.InputError, match=r"the day comes first in .*a', but the month in .*b'"):
        days("abc")


def test_codes_are_not_numbers(read):
    matrix = read("y,g\n01,1\n1E2,100\n1.0e+02,100\n", se.ConfusionMatrix(), y_pred="g")
    assert matrix.classes == [1, 100, "01", "1E2"]


def test_prefixed_class_columns_in_another_order_are_refused(read):
    with pytest.raises(se.InputError, match="columns in that order"):
        read("y,p_b,p_a\n", se.MulticlassEvaluator(["a", "b"]), y_score=["p_b", "p_a"])


@pytest.mark.parametrize("error", ["#N/A", "#NV", "#WERT!", "#¡VALOR!", "#ЗНАЧ!"])
def test_a_spreadsheets_error_is_a_missing_score_or_label(read, error):
    data = f"y;p\n1;1\n1;{error}\n{error};1\n"
    for found in (
        read(data, se.BinaryEvaluator(missing="skip")),
        read(data, se.ConfusionMatrix(missing="skip"), y_pred="p"),
    ):
        assert_close(found.compute(), {"count": 1, "skipped": 2})


@pytest.mark.parametrize("odd", ["x", "7.0", " padded ", "e\N{COMBINING ACUTE ACCENT}", ""])
def test_many_ids_are_read_as_a_few_are(odd):
    column = pa.array([odd, *map(str, range(2000))])
    assert parse_ids(column).tolist() == [
        text for at in range(0, 2001, 500) for text in parse_ids(column[at : at + 500])
    ]


@pytest.mark.parametrize(
    "weights",
    ["1,234.5|2,000|7", "1.234,5|2.000|7", "1 234,5|2\xa0000|7", "1'234.5|2'000|7", "1,234.5|2007|0"],
)
def test_thousands_separators_are_read_once_a_column_shows_them(tmp_path, weights):
    rows = "".join(f"1;0.5;{weight}\n" for weight in weights.split("|"))
    (tmp_path / "a.csv").write_text(f"label;score;w\n{rows}", "utf-8")
    assert files.evaluate(tmp_path / "a.csv", se.LogLoss(), sample_weight="w").compute()["weight"] == 3241.5


def test_a_stray_zero_byte_is_no_sign_of_utf_16(read):
    assert read(b"y,p,n\n0,0.1,a\0\n1,0.9,b\n1,0.8,c\n").compute()["count"] == 3


def test_long_integers_in_json_lists_keep_every_digit(read):
    first, second = 2**53, 2**53 + 1  # These are the same float.
    data = f'{{"y": [{first}], "p": [0.9, 0.1]}}\n{{"y": [{second}], "p": [0.1, 0.9]}}\n'
    assert read(data, se.MultilabelEvaluator([first, second])).compute()["subset_accuracy"] == 1


@pytest.mark.parametrize(
    "cells", [[b"b", b"a", b"b", b"\xe9"], [b"b", b"", b"ab", b"b"], [b"b", b"a", None, b"a"]]
)
@pytest.mark.parametrize("start", [0, 1])
def test_cells_of_one_byte_are_read_as_any_others_are(cells, start):
    texts, codes = read_distinct(pa.array([b"long", *cells], pa.binary())[1 + start :], str)
    assert [texts[code] for code in codes] == [(cell or b"").decode("cp1252") for cell in cells[start:]]
