"""Compression, quoting and spreadsheet features give the values that the file shows."""

import datetime
import io
import tarfile
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from hybjax.cli.io.dataset import load_dataset
from hybjax.cli.io.files import read_table
from hybjax.cli.options import DataOptions

CONTENT = "name,size\nx,1\ny,2\n"
EXPECTED = {"name": ["x", "y"], "size": ["1", "2"]}


def read_columns(path, **options):
    table = read_table(path, DataOptions(**options)).values.astype(object)
    return table.where(table.notna(), None).to_dict("list")


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode())
        return read_columns(tmp_path / "t.csv", **options)

    return write_and_read


@pytest.fixture
def workbook():
    return openpyxl.Workbook()


@pytest.fixture
def save_workbook(workbook, tmp_path):
    def append_and_save(rows, merged_ranges=()):
        for row in rows:
            workbook.worksheets[-1].append(row)
        for merged_range in merged_ranges:
            workbook.worksheets[-1].merge_cells(merged_range)
        workbook.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return append_and_save


@pytest.mark.parametrize("suffix", ["gz", "GZ", "bz2", "xz", "zip", "tar", "tar.gz"])
def test_compressed_text_is_read(tmp_path, suffix):
    path = tmp_path / f"t.csv.{suffix}"
    pd.DataFrame(EXPECTED).to_csv(path, index=False)
    assert read_columns(path) == EXPECTED


@pytest.mark.parametrize(("suffix", "codec"), [("zst", "zstd"), ("lz4", "lz4")])
def test_zstandard_and_lz4_are_read(tmp_path, suffix, codec):
    path = tmp_path / f"t.csv.{suffix}"
    with pa.output_stream(path, codec) as stream:
        stream.write(CONTENT.encode())
    assert read_columns(path) == EXPECTED


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar", "zst"])
def test_a_corrupt_archive_is_an_error_that_names_the_file(tmp_path, suffix):
    (tmp_path / f"t.csv.{suffix}").write_text(CONTENT)
    with pytest.raises(ValueError, match=rf"Cannot read .*t\.csv\.{suffix}"):
        read_columns(tmp_path / f"t.csv.{suffix}")


def test_a_truncated_stream_is_not_read_as_a_shorter_table(tmp_path):
    path = tmp_path / "t.csv.gz"
    pd.DataFrame({"a": range(50_000), "b": 1}).to_csv(path, index=False)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(ValueError, match="Cannot read"):
        read_columns(path)


def test_an_archive_needs_exactly_one_visible_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CONTENT)
        archive.writestr("__MACOSX/._t.csv", "metadata")
    assert read_columns(tmp_path / "t.zip") == EXPECTED
    with tarfile.open(tmp_path / "t.tar", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(ValueError, match=r"one file.*a\.csv.*b\.csv"):
        read_columns(tmp_path / "t.tar")


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("row", [0, 1])
def test_a_value_of_two_million_characters_is_read(read_text, quote, row):
    names = ["x", "y"]
    names[row] = "long text " * 200_000 + "end"
    content = f"name,size\n{quote}{names[0]}{quote},1\n{quote}{names[1]}{quote},2\n"
    assert read_text(content) == EXPECTED | {"name": names}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('5" disk', '5" disk'),
        ('"a, ""b"", c"', 'a, "b", c'),
        ('  "a, b"  ', "a, b"),
        ('"Flat 1, Main St,\nLondon"', "Flat 1, Main St,\nLondon"),
        ('"one\r\n\r\ntwo"', "one\r\n\r\ntwo"),
    ],
)
def test_valid_quoting_keeps_the_value(read_text, written, expected):
    columns = read_text(f"a,b,c\nk,{written},1\nl,{written},2\n")
    assert columns == {"a": ["k", "l"], "b": [expected] * 2, "c": ["1", "2"]}


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ('z,"3\n', 'line 7 .* unescaped "'),
        ('"z" z,3\n', 'line 7 .* unescaped "'),
        ("z,3,4\n", "line 7 has 3 values, and line 2 has 2"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_an_error_counts_skipped_blank_and_quoted_lines(
    read_text, last_line, message, newline
):
    content = 'Title\nname,size\nx,1\n\n"y\ny",2\n' + last_line
    with pytest.raises(ValueError, match=message):
        read_text(content.replace("\n", newline), skip_rows=1)


def test_a_value_after_a_trailing_separator_is_not_dropped(read_text):
    with pytest.raises(ValueError, match="line 3 has 3 values"):
        read_text("name,size\nx,1,\ny,2,3\n")


@pytest.mark.parametrize(
    ("content", "separator"),
    [(' name  size \n"x"\t 1\n  y 2', "space"), ('name¦size\n"x"¦1\ny¦2\n', "¦")],
)
def test_aligned_columns_and_a_non_ascii_separator(read_text, content, separator):
    assert read_text(content, sep=separator) == EXPECTED


def test_merged_cells_are_filled(save_workbook):
    rows = [["Report"], ["region", "low", "high"], ["north", 1, 2], [None, 3]]
    rows += [[None, 5, 6], ["south", 7, 8], [None, 9, 10]]
    path = save_workbook(rows, ["A1:C1", "A3:A5", "B4:C4"])
    assert read_columns(path, skip_rows=1) == {
        "region": ["north", "north", "north", "south", None],
        "low": ["1", "3", "5", "7", "9"],
        "high": ["2", "3", "6", "8", "10"],
    }
    with pytest.raises(ValueError, match=r"data\.skip_rows"):
        read_columns(path)


def test_merges_that_only_widen_cells_add_no_rows_or_columns(save_workbook):
    rows = [["name", None, "size"], ["x", None, 1], [], ["y", None, 2]]
    path = save_workbook(rows, ["A1:B1", "A2:B3", "C2:C3", "A4:B5"])
    assert read_columns(path) == EXPECTED


def test_merged_cells_of_an_ods_file_are_filled(tmp_path):
    def make_cell(text, attributes=""):
        return (
            f'<table:table-cell office:value-type="string" {attributes}>'
            f"<text:p>{text}</text:p></table:table-cell>"
        )

    padding = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [
        make_cell("name") + make_cell("size"),
        make_cell("x", 'table:number-rows-spanned="2"') + make_cell(1),
        "<table:covered-table-cell/>" + make_cell(2),
    ]
    body = (
        f'<table:table-row table:number-rows-repeated="3">{padding}</table:table-row>'
    )
    body += "".join(
        f"<table:table-row>{padding}{row}</table:table-row>" for row in rows
    )
    with (
        zipfile.ZipFile(Path(__file__).parent / "files" / "table.ods") as template,
        zipfile.ZipFile(tmp_path / "t.ods", "w") as archive,
    ):
        for name in template.namelist():
            text = template.read(name).decode()
            if name == "content.xml":
                start, end = (
                    text.index("<table:table-row"),
                    text.index("</table:table>"),
                )
                text = text[:start] + body + text[end:]
            archive.writestr(name, text)
    assert read_columns(tmp_path / "t.ods") == EXPECTED | {"name": ["x", "x"]}


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_the_default_sheet_is_the_first_visible_one(workbook, save_workbook, state):
    save_workbook([["name", "size"], ["draft", 0]])
    workbook.active.sheet_state = state
    workbook.active = workbook.create_sheet("final")
    path = save_workbook([["name", "size"], ["x", 1], ["y", 2]])
    assert read_columns(path) == EXPECTED
    assert read_columns(path, sheet="0")["name"] == ["draft"]  # as old results store it


def test_durations_and_times_of_day_are_seconds(save_workbook):
    rows = [["elapsed", "start", "y"]]
    rows += [[datetime.timedelta(hours=26.5), datetime.time(8, 30), 1.5]]
    rows += [[datetime.timedelta(seconds=1.5), datetime.time(0, 0, 7), 2.5]]
    path = save_workbook(rows)
    X = load_dataset(DataOptions(path=str(path), target="y", decimal="comma")).X
    assert X.to_dict("list") == {"elapsed": [95_400, 1.5], "start": [30_600, 7]}
    assert read_columns(path, keep="start")["start"] == ["08:30:00", "00:00:07"]
