"""Checkpoints: a persistent cache of every candidate's scores.

A search is a deterministic function of its seed and of its candidates' scores. So it
resumes by starting again with the recorded scores, which takes a moment, and the file
does not depend on any method's internal state.

The file is a NumPy ``.npz`` archive with no pickle in it:

- ``header``: JSON with ``format``, ``seed``, ``iterations`` and ``settings`` (a digest
  of each, by name)
- ``keys``: a row of 16 bytes per entry, the digest of the request
- ``lengths`` and ``values``: the entries' numbers, end to end

From format 2 a key also covers its namespace, and from format 3 the format number.
Entries of earlier formats keep their keys, and are used only if recomputing a sample of
them gives the same values.
"""

import json
import time
import warnings
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hybjax.keys import compute_digest, describe_value
from hybjax.storage import write_atomically

FORMAT = 3
SAVE_RATIO = 20  # work for this many times as long as a save takes, before the next one
# The same fit, repeated, differs by the order of its sums at most.
REPEAT_TOLERANCE = 1e-7
SOLVER_TOLERANCE = 1e-4  # between two solvers of one problem: the JAX solvers' accuracy

# Computes the results at these indices of a batch. None marks a skipped one.
Compute = Callable[[list[int]], Sequence[np.ndarray | None]]


class ScoreCache:
    """A score cache keyed by digest, in memory and, given a ``path``, on disk."""

    def __init__(self, path: str | Path | None) -> None:
        self.path = None if path is None else Path(path)
        self.entries: dict[bytes, np.ndarray] = {}  # computed or used by this run
        self.saved: dict[bytes, np.ndarray] = {}  # loaded from the file
        self.header: dict[str, Any] = {"format": FORMAT, "iterations": 0}
        self.has_user_code = False  # whether a result may depend on a user's function
        self._namespaces: dict[str, CacheNamespace] = {}
        self._next_save = 0.0
        if self.path is not None and self.path.exists():
            self._load(self.path)
        self.replay_count: int = self.header["iterations"]

    def _load(self, path: Path) -> None:
        try:
            with (
                path.open("rb") as file,
                np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
            ):
                self.header = json.loads(archive["header"].item())
                is_known = self.header["format"] in range(1, FORMAT + 1)
                if is_known:
                    ends = np.cumsum(archive["lengths"])
                    values = np.split(archive["values"], ends)[:-1]
                    keys = map(bytes, archive["keys"])
                    self.saved = dict(zip(keys, values, strict=True))
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{path} is not a hybjax checkpoint, or is corrupt ({error})."
            ) from None
        if not is_known:
            raise ValueError(
                f"The checkpoint {path} has format {self.header['format']}: it needs "
                "a newer hybjax."
            )

    def find_differing_settings(
        self, settings: Mapping[str, Any], defaults: Collection
    ) -> set[str]:
        """Return the names of the ``settings`` that differ from the file's.

        A setting that the file lacks is newer, and matches if it is in ``defaults``.
        """
        if "settings" not in self.header:
            return set()
        saved, is_format_1 = self.header["settings"], self.header["format"] == 1
        return {
            name
            for name, value in _digest_settings(settings, is_format_1).items()
            if value != saved.get(name, value if name in defaults else None)
        }

    def bind(self, seed: int, settings: Mapping[str, Any]) -> None:
        """Record ``seed`` and the digests of ``settings`` in the file."""
        self.header |= {
            "format": FORMAT,
            "seed": seed,
            "settings": _digest_settings(settings),
        }
        self.save(0)  # so that a path that cannot be written fails now

    def discard_saved(self) -> None:
        """Discard the scores loaded from the file, which are no longer valid."""
        self.saved.clear()
        self.replay_count = self.header["iterations"] = 0

    def get_or_compute(
        self, key_parts: Sequence, compute: Callable[[], ArrayLike]
    ) -> np.ndarray:
        """Return the cached result for ``key_parts``, or call ``compute`` and store it.

        The first of ``key_parts`` is the namespace, and the rest identify the entry.
        """

        def compute_flat(_: list[int]) -> list[np.ndarray]:
            values = np.asarray(compute(), float)
            return [np.concatenate([[values.ndim], values.shape, values.ravel()])]

        namespace = describe_value(key_parts[0])
        if namespace not in self._namespaces:
            self._namespaces[namespace] = CacheNamespace(
                self, namespace, has_user_code=self.has_user_code
            )
        key = compute_digest(describe_value(key_parts).encode())
        (stored,) = self._namespaces[namespace].lookup([key], compute_flat)
        assert stored is not None
        start = 1 + int(stored[0])
        return stored[start:].reshape(stored[1:start].astype(int)).copy()

    def save(self, iterations: int, *, only_if_due: bool = False) -> None:
        """Write the file atomically, recording ``iterations`` as completed.

        With ``only_if_due``, skip the write if the last one was too recent.
        """
        start_time = time.monotonic()
        if self.path is None or (only_if_due and start_time < self._next_save):
            return
        self.header["iterations"] = max(iterations, self.header["iterations"])
        entries = self.saved | self.entries
        with write_atomically(self.path) as file:
            np.savez(
                file,
                header=json.dumps(self.header),
                keys=np.frombuffer(b"".join(entries), np.uint8).reshape(-1, 16),
                lengths=np.array([len(values) for values in entries.values()], int),
                values=np.concatenate([np.empty(0), *entries.values()]),
            )
        self._next_save = start_time + (1 + SAVE_RATIO) * (
            time.monotonic() - start_time
        )


def _convert_to_format_1(value: Any) -> Any:
    """Return ``value`` as format 1 described it: a series or a set by its text."""
    if isinstance(value, pd.Series | set | frozenset):
        return str(value)
    return (
        list(map(_convert_to_format_1, value))
        if type(value) in (list, tuple)
        else value
    )


def _digest_settings(
    settings: Mapping[str, Any], is_format_1: bool = False
) -> dict[str, str]:
    values = (
        map(_convert_to_format_1, settings.values())
        if is_format_1
        else settings.values()
    )
    digests = (compute_digest(describe_value(value).encode()).hex() for value in values)
    return dict(zip(settings, digests, strict=True))


def _values_match(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    return first.shape == second.shape and np.allclose(
        first, second, rtol=tolerance, atol=0, equal_nan=True
    )


class CacheNamespace:
    """One scorer's namespace in the score cache.

    A key cannot show that a user's function is unchanged, nor that an older release
    prepared the table as this one does. Such entries are accepted once each of their
    parts (a candidate's columns) has occurred in an entry that recomputed equal.
    """

    def __init__(self, cache: ScoreCache, name: str, *, has_user_code: bool) -> None:
        self.cache = cache
        self._name = name.encode()
        self._has_user_code = has_user_code
        self._accepts_earlier_formats = True
        # Masks of verified parts, by part count.
        self._verified_parts: dict[int, np.ndarray] = {}

    def _make_key(self, key: bytes) -> bytes:
        return compute_digest(b"3", self._name, key)

    def _find_earlier(self, key: bytes) -> np.ndarray | None:
        """Return the result that format 2 or format 1 stored for ``key``, if any."""
        if not self._accepts_earlier_formats:
            return None
        saved = self.cache.saved
        return saved.get(compute_digest(self._name, key), saved.get(key))

    def get(self, key: bytes) -> np.ndarray | None:
        full_key = self._make_key(key)
        return self.cache.entries.get(full_key, self.cache.saved.get(full_key))

    def put(self, key: bytes, values: np.ndarray) -> None:
        self.cache.entries[self._make_key(key)] = values

    def lookup(
        self, keys: Sequence[bytes], compute: Compute, parts: np.ndarray | None = None
    ) -> list[np.ndarray | None]:
        """Return the result of each of ``keys``, calling ``compute`` for the misses.

        ``parts`` is a mask of shape (keys, parts): the columns that each entry uses.
        """
        entries = self.cache.entries
        full_keys = list(map(self._make_key, keys))
        missing_keys = {
            key: row for row, key in enumerate(full_keys) if key not in entries
        }
        if self.cache.saved:
            parts = np.ones((len(keys), 1), bool) if parts is None else parts
            self._restore_entries(missing_keys, keys, compute, parts)
        rows = [row for key, row in missing_keys.items() if key not in entries]
        for row, result in zip(rows, compute(rows) if rows else [], strict=True):
            if result is not None:
                entries[full_keys[row]] = result
        return [entries.get(key) for key in full_keys]

    def _restore_entries(
        self,
        missing_keys: dict[bytes, int],
        keys: Sequence[bytes],
        compute: Compute,
        parts: np.ndarray,
    ) -> None:
        """Load the file's results for ``missing_keys``, if they are still valid."""
        saved = self.cache.saved
        restored, unverified = {}, {}
        for full_key, row in missing_keys.items():
            result = saved.get(full_key, self._find_earlier(keys[row]))
            if result is None:
                continue
            restored[full_key] = result
            if self._has_user_code or full_key not in saved:
                unverified[row] = result
        if not unverified or self._verify_entries(unverified, compute, parts):
            self.cache.entries.update(restored)

    def _verify_entries(
        self, recorded: dict[int, np.ndarray], compute: Compute, parts: np.ndarray
    ) -> bool:
        verified = self._verified_parts.setdefault(
            parts.shape[1], np.zeros_like(parts[0])
        )
        tolerance = REPEAT_TOLERANCE if self._has_user_code else SOLVER_TOLERANCE
        # Best first: a model that predicts a constant would match under any change.
        for row in sorted(recorded, key=lambda row: _get_sort_key(recorded[row])):
            if verified[parts[row]].all():
                continue
            (second,) = compute([row])
            if second is None:
                return False
            if not _values_match(second, recorded[row], tolerance):
                (third,) = compute([row])
                # If fits are not deterministic, a difference is no evidence of a
                # change.
                if third is None:
                    return False
                if _values_match(second, third, tolerance):
                    self._reject_entries()
                    return False
            verified |= parts[row]
        return True

    def _reject_entries(self) -> None:
        # This release computes other values in this namespace.
        if not self._has_user_code:
            self._accepts_earlier_formats = False
            return
        self.cache.discard_saved()
        warnings.warn(
            f"The scores in the checkpoint {self.cache.path} no longer apply, since "
            "the scorer, the model or its preparation has changed. The candidates are "
            "scored again.",
            stacklevel=2,
        )


def _get_sort_key(result: np.ndarray) -> float:
    """Return a key that sorts high scores first and failures last."""
    return -result[0] if np.isfinite(result[0]) else np.inf
