"""A study's results as Parquet parts, which lets it resume and lets shards merge."""

import uuid
import warnings
from pathlib import Path

import pandas as pd

from hybjax.storage import write_parquet

Shard = tuple[int, int]  # the shard's index, and the number of shards

# Both formats have the same columns. In format 1 the runs drew other random numbers.
FORMAT = 2
KNOWN_FORMATS = (1, FORMAT)
_FORMAT_COLUMN = "_format"  # in memory alone


def select_shard(plan: pd.DataFrame, shard: Shard) -> pd.DataFrame:
    """Return the rows of ``plan`` that belong to ``shard``."""
    index, count = shard
    if not 0 <= index < count:
        raise ValueError(
            f"shard must be from 0 to {count - 1}, one less than the number of shards, "
            f"not {index}."
        )
    return plan.iloc[index::count]


def _read_part(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (ValueError, OSError) as error:
        raise ValueError(
            f"{path} cannot be read ({error}). Delete it, and its runs are done again."
        ) from None
    if table.attrs.get("format") not in KNOWN_FORMATS:
        raise ValueError(
            f"{path} is not a part in a known format: it is foreign, or needs a newer "
            "hybjax."
        )
    return table.assign(**{_FORMAT_COLUMN: table.attrs["format"]})


class PartStore:
    """The rows stored anywhere under ``directory``, or in memory alone.

    The columns ``key`` identify a row.
    """

    def __init__(self, directory: str | Path | None, key: list[str]) -> None:
        self.directory = None if directory is None else Path(directory)
        self.key = key
        paths = sorted(self.directory.rglob("part-*.parquet")) if self.directory else []
        tables = map(_read_part, paths)
        self._tables = [table for table in tables if set(key) <= set(table)]

    def add(self, rows: pd.DataFrame) -> None:
        """Store the finished ``rows``. Several threads may call this at once."""
        rows.attrs["format"] = FORMAT
        if self.directory:
            name = f"part-{uuid.uuid4().hex}.parquet"
            write_parquet(self.directory / "parts" / name, rows)
        self._tables.append(rows.assign(**{_FORMAT_COLUMN: FORMAT}))

    def _find_stored(self, plan: pd.DataFrame) -> pd.DataFrame:
        """Return the stored rows of ``plan``. Of duplicates, the newest format wins."""
        if not self._tables:
            return plan.iloc[:0].assign(**{_FORMAT_COLUMN: FORMAT})
        rows = pd.concat(self._tables).sort_values(_FORMAT_COLUMN, kind="stable")
        newest = rows.drop_duplicates(self.key, keep="last")
        return plan[self.key].merge(newest, on=self.key)

    def get_rows(self, plan: pd.DataFrame) -> pd.DataFrame:
        """Return the stored rows for ``plan``, in its order."""
        return self._find_stored(plan).drop(columns=_FORMAT_COLUMN)

    def find_pending(self, plan: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of ``plan`` that are not stored. Warn of format 1 rows."""
        stored = self._find_stored(plan)
        if n_earlier := (stored[_FORMAT_COLUMN] < FORMAT).sum():
            warnings.warn(
                f"{n_earlier} of the {len(plan)} runs are taken from parts in "
                f"{self.directory} that an earlier hybjax wrote, with other random "
                "streams. Their seeds now give other results. To have every run from "
                "this version, give a new output directory.",
                stacklevel=3,
            )
        stored_keys = pd.MultiIndex.from_frame(stored[self.key])
        return plan[~pd.MultiIndex.from_frame(plan[self.key]).isin(stored_keys)]
