"""Each file gives the expected table, or an error that names the cause."""

import csv
import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybjax.cli.io.dataset import load_dataset
from hybjax.cli.io.files import read_table
from hybjax.cli.options import DataOptions

CLEAN = (
    "size,née,day,price\n1.5,a,2024-01-31,1200.5\n,b,2024-02-01,7\n3,,2024-03-02,9.25\n"
)
EXPECTED = {
    "size": [1.5, None, 3],
    "née": ["a", "b", None],
    "day": list(pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-02"])),
    "price": [1200.5, 7, 9.25],
}
HEADER, _, BODY = CLEAN.partition("\n")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def format_days(pattern, content=CLEAN):
    for day in EXPECTED["day"]:
        content = content.replace(f"{day:%Y-%m-%d}", day.strftime(pattern))
    return content


@pytest.fixture
def load_file(tmp_path):
    def write_and_load(content, name="table.csv", task=None, **options):
        if content is not None:
            encoded = content if isinstance(content, bytes) else content.encode()
            (tmp_path / name).write_bytes(encoded)
        options = {"path": str(tmp_path / name), "target": "price"} | options
        return load_dataset(DataOptions(**options), task)

    return write_and_load


@pytest.fixture
def read_columns(load_file):
    def load_as_lists(*arguments, **options):
        data = load_file(*arguments, **options)
        table = data.X.assign(price=data.y).astype(object)
        return table.where(table.notna(), None).to_dict("list")

    return load_as_lists


NA_TOKENS = ("?", "NA", "n/a", "-", "#DIV/0!", " ")
EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": "\ufeff" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "a comma after each line": CLEAN.replace("\n", ",\n"),
    "a comma after each line but the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "a row without a target": CLEAN + "4,c,2024-04-01,\n",
    "row labels": "".join(map("{},{}\n".format, ["", 0, 1, 2], CLEAN.splitlines())),
    "day first": format_days("%d/%m/%Y"),
    "month first": format_days("%m/%d/%Y"),
    "month names": format_days("%d %b %Y"),
    "time zones": format_days("%Y-%m-%dT01:00+01:00"),
    **{
        f"{token} as a missing value": CLEAN.replace("\n,", f"\n{token},")
        for token in NA_TOKENS
    },
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_read_as_the_clean_file(read_columns, name):
    assert read_columns(EQUIVALENT_FILES[name]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ("Prices\n\n" + CLEAN, {"skip_rows": 2}),
        ("Prices,,,\n" + CLEAN, {"skip_rows": 1}),
        ("Prices, by day\n" + CLEAN, {"skip_rows": 1}),
        (EUROPEAN, {"decimal": "comma"}),
        (CLEAN.replace("1200.5", '"1,200.5"'), {"thousands": "comma"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", ":"), {"sep": ":"}),
        (format_days("%d/%m/%y"), {"date_format": "%d/%m/%y"}),
    ],
)
def test_a_format_error_names_the_option_that_fixes_it(read_columns, content, remedy):
    with pytest.raises(ValueError, match=rf"data\.{next(iter(remedy))}"):
        read_columns(content)
    assert read_columns(content, **remedy) == EXPECTED


def test_dates_that_fit_both_orders_are_not_guessed(read_columns):
    content = "day,price\n01/02/2024,1.5\n03/02/2024,2.5\n"
    with pytest.raises(ValueError, match=r"day first or month first.*date_format"):
        read_columns(content)
    days = read_columns(content, date_format="%d/%m/%Y")["day"]
    assert days == list(pd.to_datetime(["2024-02-01", "2024-02-03"]))


def test_a_file_without_a_header_does_not_lose_its_first_row(read_columns):
    with pytest.raises(ValueError, match=r"data\.header=false"):
        read_columns(BODY, target="-1")
    columns = read_columns(BODY, target="-1", header=False)
    assert list(columns.values()) == list(EXPECTED.values())


@pytest.mark.parametrize("name", ["t.parquet", "t.parquet.gzip", "t.xlsx", "t.csv.zip"])
def test_other_formats(read_columns, tmp_path, name):
    table, path = pd.DataFrame(EXPECTED), tmp_path / name
    if "parquet" in name:
        table.to_parquet(path, compression="gzip")
    elif "xlsx" in name:
        table.to_excel(path, startrow=2, startcol=1)
    else:
        table.to_csv(path)
    assert read_columns(None, name) == EXPECTED


@pytest.mark.parametrize("name", ["table.xls", "table.ods"])
def test_other_spreadsheets(read_columns, tmp_path, name):
    shutil.copy(Path(__file__).parent / "files" / name, tmp_path)
    assert read_columns(None, name) == EXPECTED


def test_a_table_on_a_later_sheet(read_columns, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Notes": ["see over"]}).to_excel(book, index=False)
        pd.DataFrame(EXPECTED).to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(ValueError, match=r"data\.sheet"):
        read_columns(None, "t.xlsx")
    assert read_columns(None, "t.xlsx", sheet="2024") == EXPECTED
    assert read_columns(None, "t.xlsx", sheet="1") == EXPECTED


def test_parquet_keeps_a_named_index_and_dates_with_missing_values_and_zones(
    read_columns, tmp_path
):
    days = pd.to_datetime(["2024-01-31 01:00", None, "2024-03-02 01:00"])
    expected = EXPECTED | {"day": [EXPECTED["day"][0], None, EXPECTED["day"][2]]}
    for column in (days.tz_localize("Etc/GMT-1"), pd.Series(days.date)):
        table = pd.DataFrame(EXPECTED | {"day": column}).set_index("size")
        table.to_parquet(tmp_path / "t.parquet")
        assert read_columns(None, "t.parquet") == expected


def test_separators_apply_to_numbers_written_as_text_and_to_nothing_else(
    read_columns, tmp_path
):
    content = format_days("%d.%m.%Y", EUROPEAN).replace("1200", "1.200")
    assert read_columns(content, thousands="point", decimal="comma") == EXPECTED
    mixed = EXPECTED | {"size": [1.5, "n/a", 3], "price": ["1.200,5", 7, 9.25]}
    pd.DataFrame(mixed).to_excel(tmp_path / "t.xlsx", index=False)
    assert read_columns(None, "t.xlsx", thousands="point", decimal="comma") == EXPECTED


def test_non_numeric_values_among_numbers_are_never_a_category(read_columns):
    content = "size,price\n" + "1,2.5\n" * 9 + "unknown,3\n-999,4\n"
    with pytest.raises(ValueError, match=r"'size' is num.*'unknown'.*data\.missing"):
        read_columns(content)
    assert (
        read_columns(content, missing=["unknown", -999])["size"] == [1] * 9 + [None] * 2
    )


def test_none_is_a_class_and_codes_can_be_declared_categories(read_columns):
    table = read_columns("zip,price\n007,None\n8,High\n", categories=["zip"])
    assert table == {"zip": ["007", "8"], "price": ["None", "High"]}


@pytest.mark.parametrize("labels", [["01", "1", "2"], ["Na", "K", "Null"]])
def test_labels_stay_as_written(read_columns, labels):
    content = "category,price\n" + "".join(f"{label},{label}\n" for label in labels)
    assert read_columns(content, task="classification") == {
        "category": labels,
        "price": labels,
    }


def test_long_group_ids_stay_distinct(load_file):
    ids = [str(9_000_000_000_000_000_000 + offset) for offset in range(3)]
    rows = "".join(f"{each},{row},{row}.5\n" for row, each in enumerate(ids))
    assert load_file("id,size,price\n" + rows, group="id").groups.tolist() == ids


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["yes", "no", "maybe"], "classification"),
        (["true", "FALSE"], "classification"),
        ([3, 7], "classification"),
        ([0.5, 1.5], "classification"),
        ([1.5, 2, 3], "regression"),
        (range(30), "regression"),
    ],
)
def test_the_target_decides_the_task(load_file, values, task):
    rows = "".join(f"{row % 7},{value}\n" for row, value in enumerate([*values] * 4))
    assert load_file("size,price\n" + rows).task == task


def test_a_few_distinct_integers_need_the_task(load_file):
    content = "size,price\n" + "1,3\n2,4\n1,5\n" * 4
    with pytest.raises(ValueError, match=r"task=classification.*task=regression"):
        load_file(content)
    assert load_file(content, task="classification").y.tolist() == [3, 4, 5] * 4


ROWS = "size,note,price\n1.5,a,10\n2,b,25\n4,c,31\n3,d,12\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"target": "prise"}, "nearest columns are: 'price'"),
        (CLEAN, {"target": None}, "data.target"),
        (CLEAN, {"drop": ["sise"]}, "data.drop names 'sise'"),
        (CLEAN, {"weight": "née"}, "not numeric"),
        (CLEAN.replace("day", "size"), {}, "several columns are named 'size'"),
        (CLEAN + "1,a,2024-01-01,2,3\n", {}, "line 5 has 5 values"),
        (CLEAN + "1,a,2\n", {}, "line 5 has 3 values"),
        (ROWS.replace(",a", ',"a').replace(",c", ',"c'), {}, 'line 2 .* unescaped "'),
        (ROWS.replace(",a", ',"a').replace("c,", 'c",'), {}, 'line 2 .* unescaped "'),
        (ROWS + "10.5,,78\n", {}, "last row holds the totals"),
        (ROWS + ",Total,78\n", {}, "last row holds the totals"),
        (ROWS + "2.625,Average,19.5\n", {}, "last row holds the totals or averages"),
        (ROWS.replace("\n", "\nm2,,EUR\n", 1), {}, "first row has 'm2' above"),
        (HEADER, {}, "no rows"),
        ("", {}, "Cannot read"),
        (CLEAN, {"name": "t.xlsx"}, "Cannot read"),
        (CLEAN, {"name": "t.parquet"}, "Cannot read"),
        (CLEAN, {"name": "t.csv.gz"}, "Cannot read"),
        (None, {}, "no file"),
    ],
)
def test_invalid_input_names_its_cause(read_columns, content, options, message):
    with pytest.raises(ValueError, match=message):
        read_columns(content, **options)


VALUES = st.text('ab ,;"\té=', max_size=6).map("x{}x".format)


@given(
    rows=st.lists(st.tuples(VALUES, VALUES, VALUES), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
)
def test_the_output_of_csv_writer_round_trips(tmp_path_factory, rows, separator):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    csv.writer(text, delimiter=separator).writerows([("p", "q", "r"), *rows])
    path.write_bytes(text.getvalue().encode())
    assert list(read_table(path, DataOptions()).values.itertuples(index=False)) == rows
