"""One table in every format and container, and the column types that engines write."""

import bz2
import gzip
import json
import lzma
import uuid
import zipfile
from decimal import Decimal

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, ipc
from sklearn.metrics import log_loss, roc_auc_score

import streameval as se
from streameval import files
from streameval.files import arrow_columns, json_reader, source, tables

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {"y": RANDOM.integers(2, size=60), "p": RANDOM.integers(99, size=60) / 100, "g": ["é", "b", "c d"] * 20}
)
TABLE = pa.Table.from_pandas(ROWS, preserve_index=False)
NESTED = [{"y": y, "g": g, "model": {"name": "x", "score": p}} for y, p, g in ROWS.itertuples(index=False)]


def sliced(data, y_score="p", **options):
    report = files.evaluate(data, se.Sliced(se.BinaryEvaluator()), "y", y_score, by="g", **options).compute()
    return {value: (row["count"], round(row["roc_auc"], 12)) for (_, value), row in report.items()}


EXPECTED = {name: (20, round(roc_auc_score(rows.y, rows.p), 12)) for name, rows in ROWS.groupby("g")}


def arrow_stream(path):
    with ipc.new_stream(path, TABLE.schema) as stream:
        stream.write_table(TABLE, 7)


def packed(module):
    return lambda path: path.write_bytes(module.compress(ROWS.to_csv().encode()))


WRITERS = {
    "a.xlsx": lambda path: ROWS.to_excel(path),
    "lower.xlsx": lambda path: ROWS.to_excel(path, startrow=3, startcol=2, index=False),
    **{
        f"{orient}.json": lambda path, orient=orient: ROWS.to_json(
            path, orient=orient, indent=len(orient) % 2
        )
        for orient in ("records", "columns", "index", "split", "table")
    },
    "lists.json": lambda path: path.write_text(json.dumps(ROWS.to_dict("list"))),
    "wrapped.json": lambda path: path.write_text(json.dumps({"run": 1, "rows": ROWS.to_dict("records")})),
    "records.json.gz": lambda path: ROWS.to_json(path, orient="records"),
    "a.feather": lambda path: feather.write_feather(TABLE, path, chunksize=7),
    "a.arrows": arrow_stream,
    "a.npz": lambda path: np.savez_compressed(path, y=ROWS.y, p=ROWS[["p"]], g=[*ROWS.g], other=[None]),
    "a.csv.xz": packed(lzma),
    "a.csv.bz2": packed(bz2),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.filterwarnings("ignore:.*feather:FutureWarning")
def test_every_format_gives_the_same_rows_and_none_is_read_when_cut_off(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    assert sliced(path) == EXPECTED
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5 + 1])
    with pytest.raises(se.InputError, match=r"damaged|cut off"):
        sliced(path)


FRAMES = {
    "pandas": lambda: ROWS.assign(other=[object()] * 60),
    "indexed": lambda: ROWS.astype({"g": "category"}).set_index("g"),
    "polars": lambda: pl.from_pandas(ROWS),
    "lazy": lambda: pl.from_pandas(ROWS).lazy(),
    "duckdb": lambda: duckdb.from_arrow(TABLE),
    "executed": lambda: duckdb.connect().register("rows", TABLE).execute("select * from rows"),
    "table": lambda: TABLE,
    "stream": lambda: TABLE.to_reader(7),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.filterwarnings("ignore:Arrow output on a DB-API result")
def test_a_frame_is_read_in_pieces(frame, monkeypatch):
    class Watched(se.BinaryEvaluator):
        def update(self, y_true, y_score):
            sizes.append(len(y_true))
            super().update(y_true, y_score)

    monkeypatch.setattr(arrow_columns, "VALUES_PER_BATCH", 24)
    sizes = []
    files.evaluate(frame(), Watched(), "y", "p")
    assert (sliced(frame()), sum(sizes), max(sizes) <= 24) == (EXPECTED, 60, True)
    with pytest.raises(se.InputError, match="The frame has no column 'q'"):
        sliced(frame(), "q")


def test_a_nested_field_is_named_with_dots(tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in NESTED))
    (tmp_path / "a.json").write_text(json.dumps(NESTED))
    pq.write_table(table := pa.Table.from_pylist(NESTED), tmp_path / "a.parquet")
    pd.json_normalize(NESTED).to_csv(tmp_path / "a.csv")
    for data in (*tmp_path.iterdir(), table, pd.DataFrame(NESTED), pl.DataFrame(NESTED).lazy()):
        assert sliced(data, "model.score") == EXPECTED


def test_an_item_of_a_list_is_named_by_its_position(tmp_path):
    rows = [{"y": y, "g": g, "runs": [{"p": [0.5, 0.5]}, {"p": [1 - p, p]}]} for y, p, g in ROWS.to_numpy()]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "a.json").write_text(json.dumps(rows))
    pq.write_table(table := pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    for data in (
        *tmp_path.iterdir(),
        table,
        pd.DataFrame(rows),
        pl.DataFrame(rows),
        pl.DataFrame(rows).lazy(),
    ):
        assert sliced(data, "runs.1.p.1") == EXPECTED
    np.savez(tmp_path / "a.npz", y=ROWS.y, g=[*ROWS.g], p=np.c_[1 - ROWS.p, ROWS.p])
    assert sliced(tmp_path / "a.npz", "p.1") == EXPECTED


def test_a_list_that_is_too_short_has_a_missing_item(tmp_path):
    rows = [{"y": "a", "top": top} for top in (["b"], ["b", "a"], None, [], ["a", "b", "a"])]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for data in (tmp_path / "a.jsonl", pa.Table.from_pylist(rows * 2).slice(5)):
        report = files.evaluate(data, se.ConfusionMatrix(missing="skip"), "y", y_pred="top.1").compute()
        assert (report["count"], report["skipped"], report["accuracy"]) == (2, 3, 0.5)


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrows", "a.xlsx", "a.npz"])
@pytest.mark.filterwarnings("ignore:.*feather:FutureWarning")
def test_binary_files_that_were_joined_are_refused(tmp_path, name):
    WRITERS.get(name, ROWS.to_parquet)(path := tmp_path / name)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(se.InputError, match=r"is several .* one after another"):
        sliced(path)


@pytest.mark.parametrize(("first", "second"), [(1, 5000), (5000, 1), (0, 60), (60, 0)])
def test_joined_parquet_files_may_differ_in_size(tmp_path, first, second):
    parts = [
        pd.DataFrame({"label": 1, "score": RANDOM.random(rows)}).to_parquet() for rows in (first, second)
    ]
    (tmp_path / "a").write_bytes(b"".join(parts))
    with pytest.raises(se.InputError, match="several Parquet files"):
        files.evaluate(tmp_path / "a", se.LogLoss())


def test_a_parquet_file_may_have_indexes_and_spell_its_own_mark(tmp_path):
    table = TABLE.append_column("note", pa.array(["xPAR1PAR1"] * 60))
    pq.write_table(table, tmp_path / "a", 7, compression="none", write_page_index=True)
    assert sliced(tmp_path / "a") == EXPECTED


def test_a_merged_cell_has_its_value_in_each_of_its_rows(tmp_path):
    ROWS.sort_values("g").set_index(["g", np.arange(60)]).to_excel(
        tmp_path / "a.xlsx", startrow=2, startcol=1
    )
    assert sliced(tmp_path / "a.xlsx") == EXPECTED


def test_an_open_documents_merged_cell_fills_its_rows_and_an_empty_cell_stays_empty(tmp_path):
    def row(first, *others):
        cells = (f'<table:table-cell office:value-type="string" office:string-value="{x}"/>' for x in others)
        return f"<table:table-row>{first}{''.join(cells)}</table:table-row>"

    merged = '<table:table-cell table:number-rows-spanned="2" office:value-type="float" office:value="7"/>'
    rows = row("", "g", "y", "p") + row(merged, 0, 0.2) + row("<table:covered-table-cell/>", 1, 0.8)
    rows += row("<table:table-cell/>", 0, 0.8) + row("<table:table-cell/>", 1, 0.2)
    spaces = (f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table"))
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="a">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert sliced(tmp_path / "a.ods") == {7: (2, 1), None: (2, 0)}


def test_a_vector_of_scores_is_read_from_any_format(tmp_path):
    labels, scores = [0, 2, 1], [[0.8, 0.1, 0.1], [0.25, 0.25, 0.5], [0.5, 0.3, 0.2]]
    frame = pd.DataFrame({"y": labels, "p": scores})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_excel(tmp_path / "a.xlsx")
    frame.assign(p=[*np.array(scores)]).to_csv(tmp_path / "numpy.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", y=labels, p=scores)
    for data in (*tmp_path.iterdir(), frame):
        report = files.evaluate(data, se.MulticlassEvaluator(3), "y", "p").compute()
        assert report["log_loss"] == pytest.approx(log_loss(labels, scores))


def typed_columns():
    ids = [uuid.UUID(int=number) for number in (1, 2)]
    yield pa.array([value.bytes for value in ids], pa.uuid()), [*map(str, ids)]
    yield pa.array([0, 1], pa.int8()).cast(pa.bool8()), [False, True]
    yield pa.array(pd.period_range("2025-01", periods=2, freq="M").array), ["2025-01", "2025-02"]
    yield pa.array(pd.interval_range(0, 2).array), ["(0, 1]", "(1, 2]"]
    yield pa.array([b"\0\1", b"\0\1 "]), ["0x0001", "0x000120"]
    for kind in (getattr(pa, f"decimal{bits}", pa.decimal128) for bits in (32, 64, 256)):
        yield pa.array([Decimal("0.25"), Decimal("1.50")], kind(5, 2)), ["0.25", "1.50"]


@pytest.mark.parametrize(
    ("column", "values"), [*typed_columns()], ids=lambda value: str(getattr(value, "type", ""))
)
def test_an_engines_own_types_are_slices_and_queries(tmp_path, column, values):
    pq.write_table(pa.table({"y": [0, 1], "p": [0.2, 0.7], "g": column}), path := tmp_path / "a.parquet")
    assert [*sliced(path)] == values
    ranking = files.evaluate(path, se.RankingEvaluator(empty_queries="zero"), "y", "p", query_id="g")
    assert ranking.compute()["mrr"] == 0.5


def test_bool8_labels_and_decimal_scores(tmp_path):
    scores = pa.array([Decimal("0.2"), Decimal("0.7")], getattr(pa, "decimal32", pa.decimal128)(2, 1))
    table = pa.table({"label": pa.array([0, 1], pa.int8()).cast(pa.bool8()), "score": scores})
    pq.write_table(table, tmp_path / "a.parquet")
    loss = files.evaluate(tmp_path / "a.parquet", se.LogLoss()).compute()["log_loss"]
    assert loss == pytest.approx(log_loss([0, 1], [0.2, 0.7]))


def test_a_workbooks_sheet_is_found_by_its_columns_or_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"about": ["x"]}).to_excel(book, sheet_name="notes")
        ROWS.to_excel(book, sheet_name="test")
    assert sliced(path) == EXPECTED
    with pd.ExcelWriter(path, mode="a") as book:
        ROWS[:9].to_excel(book, sheet_name="train")
    with pytest.raises(se.InputError, match="in the sheets 'test' and 'train'"):
        sliced(path)
    assert sliced(path, sheet="test") == EXPECTED


@pytest.mark.parametrize("cell", ["#DIV/0!", "=1/2"])
def test_a_cell_with_no_value_is_refused_by_its_row(tmp_path, cell):
    book = openpyxl.Workbook()
    for row in [("label", "score"), (0, 0.5), (1, cell)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(se.InputError, match="line 3: column 'score'"):
        files.evaluate(tmp_path / "a.xlsx", se.LogLoss())


@pytest.mark.parametrize("name", ["a.xlsx", "records.json", "a.npz"])
def test_what_cannot_be_streamed_has_a_limit(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    for module in (tables, json_reader):
        monkeypatch.setattr(module, "MAX_IN_MEMORY_BYTES", 100)
    with pytest.raises(se.InputError, match="cannot be streamed"):
        sliced(tmp_path / name)


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "koi8_r", "utf_16_be"])
def test_an_encoding_can_be_named(tmp_path, encoding):
    ROWS.replace("é", "кот").to_csv(tmp_path / "a.csv", encoding=encoding)
    assert sliced(tmp_path / "a.csv", encoding=encoding)["кот"] == EXPECTED["é"]


def test_a_file_that_shrinks_while_it_is_read_is_refused(tmp_path, monkeypatch):
    class Rewriting(se.LogLoss):
        def update(self, y_true, y_score):
            with path.open("r+b") as file:
                file.truncate(6_000_012)  # At the end of a line.

    (path := tmp_path / "a.csv").write_text("label,score\n" + "1,0.5\n" * 2_000_000)
    monkeypatch.setattr(source, "_PIECE_BYTES", 1 << 14)
    monkeypatch.setattr(tables, "HEAD_BYTES", 1 << 14)
    with pytest.raises(se.InputError, match="cut short while it was read"):
        files.evaluate(path, Rewriting())


def test_other_files_are_refused_for_what_they_are(tmp_path):
    (tmp_path / "an ARFF file").write_text("% a\n@RELATION x\n@ATTRIBUTE y {0,1}\n@DATA\n1\n")
    with zipfile.ZipFile(tmp_path / "a zip archive", "w") as archive:
        archive.writestr("a.csv", "y,p\n")
    with (tmp_path / "one NumPy array").open("wb") as file:
        np.save(file, [1])
    se.LogLoss().save(tmp_path / "saved state")
    ROWS.to_parquet(parquet := tmp_path / "a Parquet file, packed")
    parquet.write_bytes(gzip.compress(parquet.read_bytes()))
    for path in tmp_path.iterdir():
        with pytest.raises(se.InputError, match=f"' is {path.name}"):
            sliced(path)


def test_whole_numbers_in_a_workbook_do_not_settle_what_a_point_means(tmp_path):
    rows = pd.DataFrame({"label": [0, 1], "score": ["0,25", "0,75"], "w": [2, "1.500"]})
    rows.to_excel(path := tmp_path / "a.xlsx")
    with pytest.raises(se.InputError, match=r"line 3: column 'w' .* may mark thousands"):
        files.evaluate(path, se.LogLoss(), sample_weight="w")
    rows.assign(w=[2, 1.5]).to_excel(path)
    assert files.evaluate(path, se.LogLoss(), sample_weight="w").compute()["weight"] == 3.5


def test_a_number_in_a_workbooks_header_is_named_as_it_is_shown(tmp_path):
    pd.DataFrame([[0, 0.25], [1, 0.75]]).to_excel(path := tmp_path / "a.xlsx", index=False)
    assert files.evaluate(path, se.BinaryEvaluator(), "0", "1").compute()["count"] == 2
