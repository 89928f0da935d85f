"""CSV and other delimited text, parsed by ``pyarrow.csv``.

Arrow accepts malformed quoting, which can merge several rows into one value, and it
does not count lines. Quoting is therefore validated here, and errors name the line.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hybjax.cli.formats.compression import read_bytes
from hybjax.cli.formats.text import make_text_table

TITLE_HINT = "If lines precede the header, set data.skip_rows to their number."

_SEPARATORS = "\t;|,"  # the comma comes last, since it also occurs in names and numbers
_BLOCK_BYTES = 2**26  # the longest row, since Arrow needs each to fit in one block
_UNIT_SEPARATOR = "\x1f"  # replaces a non-ASCII separator: Arrow's is one byte
_NEWLINE = rb"(?:\r\n|\r|\n)"


@dataclass(frozen=True)
class _DelimitedText:
    content: bytes  # UTF-8
    separator: str
    skipped_line_count: int = 0

    def _compile_pattern(self, pattern: bytes) -> re.Pattern[bytes]:
        """Compile ``pattern`` with <start> of a value, <quoted> value and <sep>."""
        pattern = pattern.replace(b"<start>", rb"(?<![^<sep>\r\n])")
        pattern = pattern.replace(b"<quoted>", rb'"(?:[^"]++|"")*+"')
        return re.compile(pattern.replace(b"<sep>", re.escape(self.separator.encode())))

    def _get_line_number(self, offset: int) -> int:
        newlines = re.compile(_NEWLINE).finditer(self.content, 0, offset)
        return self.skipped_line_count + 1 + sum(1 for _ in newlines)

    def _is_blank(self, record: str) -> bool:
        return not record.replace('""', "").replace(self.separator, "").strip()

    def find_records(self) -> Iterator[re.Match[bytes]]:
        """Yield the source text of each row that is not blank."""
        pattern = self._compile_pattern(rb"(?:<start> *+<quoted>|[^\r\n])++")
        records = pattern.finditer(self.content)
        return (record for record in records if not self._is_blank(record[0].decode()))

    def remove_padding(self) -> "_DelimitedText":
        """Remove spaces before opening quotes, and repeats of a space separator."""
        if self.separator == " ":
            padding = rb"(<start><quoted>)|(?<![^\r\n]) ++| (?![^ \r\n])"
            content = self.content.replace(b"\t", b" ")
        elif b' "' in self.content:
            padding, content = rb"<start> *+(<quoted>)", self.content
        else:
            return self
        return replace(
            self, content=self._compile_pattern(padding).sub(rb"\1", content)
        )

    def parse_record(self, record: re.Match[bytes]) -> list[str]:
        """Return one row's values. An unclosed quote gives a single value."""
        line = replace(self, content=record[0]).remove_padding().content + b"\n"
        try:
            table = self._parse_buffer(
                pa.py_buffer(line), autogenerate_column_names=True
            )
        except pa.ArrowInvalid:
            return [record[0].decode()]
        return [column[0].as_py() for column in table.columns]

    def _parse_buffer(self, source: pa.Buffer, **naming: object) -> pa.Table:
        """Parse all values as strings, skipping blank rows of any length."""
        invalid_rows = []

        def handle_invalid_row(row: csv.InvalidRow) -> str:
            if self._is_blank(row.text):
                return "skip"
            invalid_rows.append(row.text.encode())
            return "error"

        block_size = min(source.size + 1, _BLOCK_BYTES)
        try:
            return csv.read_csv(
                source,
                csv.ReadOptions(use_threads=False, block_size=block_size, **naming),
                csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    invalid_row_handler=handle_invalid_row,
                ),
                csv.ConvertOptions(default_column_type=pa.large_string()),
            )
        except pa.ArrowInvalid:
            for record in self.find_records() if invalid_rows else ():
                if record[0] == invalid_rows[0]:
                    raise self._make_length_error(record) from None
            raise

    def _make_length_error(self, record: re.Match[bytes]) -> ValueError:
        def describe_length(row: re.Match[bytes]) -> str:
            line_number = self._get_line_number(row.start())
            return f"line {line_number} has {len(self.parse_record(row))} values"

        first = next(self.find_records())
        return ValueError(
            f"{describe_length(record)}, and {describe_length(first)}. {TITLE_HINT} "
            "Otherwise set data.sep, or correct that line."
        )

    def _make_quote_error(self, offset: int, cause: str) -> ValueError:
        return ValueError(
            f'line {self._get_line_number(offset)} seems to have an unescaped " '
            f'({cause}). Remove it, or quote the value and escape that quote as "".'
        )

    def _check_quotes_are_closed(self) -> None:
        """Require that a quote that opens a value is closed at the end of the value."""
        valid = (
            rb'(?:[^"]++|<start><quoted>(?= *(?![^<sep>\r\n]))|(?<=[^<sep>\r\n])")*+'
        )
        prefix = self._compile_pattern(valid).match(self.content)
        if prefix and prefix.end() < len(self.content):
            raise self._make_quote_error(prefix.end(), "its value has no closing quote")

    def _check_no_rows_are_quoted(self, table: pa.Table) -> None:
        """Reject a value that holds whole rows, as between two unescaped quotes."""
        separator_count = table.num_columns - 1
        for index, column in enumerate(table.columns):
            is_multiline = pc.match_substring_regex(column, r"[\r\n]")
            for value in column.filter(is_multiline).to_pylist():
                lines = re.split(r"[\r\n]+", value)
                inner_counts = [separator_count] * (len(lines) - 2)
                expected = [separator_count - index, *inner_counts, index]
                if [line.count(self.separator) for line in lines] == expected:
                    offset = self.content.find(value.replace('"', '""').encode())
                    raise self._make_quote_error(offset, "one value holds several rows")

    def parse_table(self) -> pd.DataFrame:
        """Return all rows. The first may differ in length, by trailing empty values."""
        self._check_quotes_are_closed()
        records = list(islice(self.find_records(), 2))
        if len(records) < 2:
            rows = [self.parse_record(record) for record in records]
            return make_text_table(pa.array([value]) for row in rows for value in row)
        first, second = map(self.parse_record, records)
        width = min(len(first), len(second))
        if any(value.strip() for value in (*first[width:], *second[width:])):
            raise self._make_length_error(records[1])
        names = [str(index) for index in range(len(second))]
        source = pa.py_buffer(self.content).slice(records[0].end())
        body = self._parse_buffer(source, column_names=names)
        if b'"' in self.content:
            self._check_no_rows_are_quoted(body)
        if make_text_table(body.columns[width:]).notna().any(axis=None):
            rows_with_extra_values = (
                record
                for record in self.find_records()
                if any(map(str.strip, self.parse_record(record)[width:]))
            )
            raise self._make_length_error(next(rows_with_extra_values))
        return make_text_table(
            pa.chunked_array([[value], *column.chunks], pa.large_string())
            for value, column in zip(first, body.columns, strict=False)
        )


def _detect_separator(content: bytes) -> str:
    """Return the separator that splits the first two rows equally, or the most."""

    def compute_sort_key(separator: str) -> tuple[bool, int]:
        text = _DelimitedText(content, separator)
        records = islice(text.find_records(), 2)
        widths = [len(text.parse_record(record)) for record in records] or [0]
        is_consistent = widths[0] == widths[-1] > 1
        return is_consistent, 0 if is_consistent else widths[0]

    return max(_SEPARATORS, key=compute_sort_key)


def read_delimited(
    path: Path, separator: str | None, encoding: str, skip_rows: int
) -> tuple[pd.DataFrame, str]:
    """Return the rows of ``path`` as text, with the header, and the separator.

    The file is decoded from ``encoding``, and its first ``skip_rows`` lines are
    ignored. A ``separator`` of None is detected.
    """
    content = read_bytes(path).decode(encoding).encode()
    if skip_rows:
        content = b"".join(re.split(_NEWLINE, content, maxsplit=skip_rows)[skip_rows:])
    separator = separator or _detect_separator(content)
    if separator.isascii():
        text = _DelimitedText(content, separator, skip_rows)
        return text.remove_padding().parse_table(), separator
    content = content.replace(separator.encode(), _UNIT_SEPARATOR.encode())
    text = _DelimitedText(content, _UNIT_SEPARATOR, skip_rows)
    table = text.remove_padding().parse_table()
    return table.replace(_UNIT_SEPARATOR, separator, regex=True), separator
