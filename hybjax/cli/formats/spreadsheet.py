"""Excel and OpenDocument spreadsheets, read by calamine."""

import datetime
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from hybjax.cli.formats.text import format_value, make_text_table

# The first and the last (row, column) of a merged range, both inclusive.
type CellRange = tuple[tuple[int, int], tuple[int, int]]

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def _select_sheet(workbook: CalamineWorkbook, requested: str | None) -> str:
    """Return the sheet with the ``requested`` name or index, or the first visible."""
    names = workbook.sheet_names
    if requested is None:
        for sheet in workbook.sheets_metadata:
            is_visible = sheet.visible == SheetVisibleEnum.Visible
            if is_visible and sheet.typ == SheetTypeEnum.WorkSheet:
                return sheet.name
        raise ValueError(f"no worksheet is visible. Set data.sheet to one of {names}.")
    if requested in names:
        return requested
    if not requested.isdecimal() or int(requested) >= len(names):
        raise ValueError(f"data.sheet is {requested!r}, and its sheets are {names}.")
    return names[int(requested)]


def _find_ods_merges(path: Path, sheet_name: str) -> Iterator[CellRange]:
    """Yield the merged ranges of an ODS sheet, which calamine does not report."""

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))

    row, current_sheet = 0, None
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if (event, element.tag) == ("start", f"{_ODS_TABLE}table"):
                row, current_sheet = 0, element.get(f"{_ODS_TABLE}name")
            if (event, element.tag) != ("end", f"{_ODS_TABLE}table-row"):
                continue
            column = 0
            for cell in element if current_sheet == sheet_name else ():
                last_row = row + get_count(cell, "rows-spanned") - 1
                last_column = column + get_count(cell, "columns-spanned") - 1
                if (last_row, last_column) != (row, column):
                    yield (row, column), (last_row, last_column)
                column += get_count(cell, "columns-repeated")
            row += get_count(element, "rows-repeated")
            element.clear()


def _convert_duration(value: Any) -> Any:
    """Return a duration or a time of day in seconds, and any other value unchanged."""
    if isinstance(value, datetime.time):
        day = datetime.datetime.min
        value = datetime.datetime.combine(day, value) - day
    return value.total_seconds() if isinstance(value, datetime.timedelta) else value


def _format_column(
    values: Any, decimal: str, text_columns: Collection[str]
) -> pa.Array:
    if str(values[0]).strip() not in text_columns:
        values = map(_convert_duration, values)
    return pa.array(
        [format_value(value, decimal) for value in values], pa.large_string()
    )


def read_spreadsheet(
    path: Path,
    sheet: str | None,
    skip_rows: int,
    decimal: str,
    text_columns: Collection[str],
) -> pd.DataFrame:
    """Return the used range of ``sheet`` in ``path`` as text, with the header.

    The first ``skip_rows`` rows are ignored, and numbers are formatted with the
    separator ``decimal``. Every cell of a merged range has the range's value. Durations
    and times of day are in seconds, except under the header names in ``text_columns``.
    """
    is_ods = path.suffix.lower() == ".ods"
    with CalamineWorkbook.from_path(path) as workbook:
        name = _select_sheet(workbook, sheet)
        loaded = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
        values = np.array(loaded.to_python(skip_empty_area=False), object, ndmin=2)
    merges = _find_ods_merges(path, name) if is_ods else loaded.merged_cell_ranges
    # Taken before filling, so that a row or column that only pads merges is dropped.
    has_value = values != ""
    has_value[:skip_rows] = False
    if not has_value.any():
        raise ValueError(f"sheet {name!r} is empty. Set data.sheet.")
    for (top, left), (bottom, right) in merges:
        if (merged := values[top : bottom + 1, left : right + 1]).size:
            merged[:] = merged[0, 0]
    is_merge_padding = ~has_value.any(axis=1) & (values != "").any(axis=1)
    first, last = np.flatnonzero(has_value.any(axis=1))[[0, -1]]
    rows = first + np.flatnonzero(~is_merge_padding[first : last + 1])
    columns = values[np.ix_(rows, has_value.any(axis=0))].T
    return make_text_table(
        _format_column(each, decimal, text_columns) for each in columns
    )
