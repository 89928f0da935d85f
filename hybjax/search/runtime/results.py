"""One family's results in the score cache, and the deadline for computing new ones.

No candidate is scored twice, within a run or across a restart. Results with predictions
or state are large and seldom requested again, so they are cached only for a checkpoint.
"""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from jaxtyping import Int

from hybjax.checkpoint import CacheNamespace
from hybjax.families import FitBatch, State
from hybjax.keys import compute_digest, describe_value
from hybjax.search.runtime.monitor import Monitor
from hybjax.search.runtime.packing import pack_arrays, unpack_arrays
from hybjax.space import Space

ValueIndices = Int[np.ndarray, "candidates params"]
Arrays = Mapping[str, Any]
Parts = Generator[Mapping[int, np.ndarray], None, None]  # vectors by candidate index


def describe_state(state: State | None) -> bytes:
    """Return the digest of a warm start's ``state``, for use in a key."""
    return compute_digest(pack_arrays(state or {}).tobytes())


class ResultCache:
    """The entries under ``label``. Those of ``is_external`` code are verified first."""

    def __init__(self, monitor: Monitor, label: str, *, is_external: bool) -> None:
        self._monitor, self._label = monitor, label
        self._has_user_code = monitor.cache.has_user_code or is_external
        self._namespaces: dict[str, CacheNamespace] = {}
        self.has_score = False  # once True, a search may stop before the next fit

    def _get_namespace(self, name: str) -> CacheNamespace:
        if name not in self._namespaces:
            self._namespaces[name] = CacheNamespace(
                self._monitor.cache,
                self._label + name,
                has_user_code=self._has_user_code,
            )
        return self._namespaces[name]

    def _collect_results(self, parts: Parts, count: int, finish: bool) -> list[Any]:
        """Return the results that arrive before a stop, and None for the others."""
        results: dict[int, np.ndarray] = {}
        has_result = self.has_score  # a search needs one to return
        with closing(parts):
            while finish or not (has_result and self._monitor.should_stop()):
                if (part := next(parts, None)) is None:
                    break
                results |= part
                has_result = has_result or any(
                    np.isfinite(v).all() for v in part.values()
                )
        return [results.get(index) for index in range(count)]

    def look_up_vectors(
        self,
        name: str,
        result_type: str,
        space: Space,
        batch: FitBatch,
        value_indices: ValueIndices,
        compute: Callable[[FitBatch], Parts],
        finish: bool,
    ) -> list[np.ndarray | None]:
        """Return a vector for each candidate of the space, computing only new ones.

        ``batch.params`` holds the one setting that ``value_indices`` is applied to.
        Stored checkpoints depend on every byte of the keys.
        """
        value_indices, masks = (
            space.canonicalize_indices(value_indices),
            batch.masks[:, 0],
        )
        requested_splits = batch.split_indices
        split_indices = (
            np.full(len(masks), -1) if requested_splits is None else requested_splits
        )
        indices = np.column_stack([value_indices, split_indices]).astype("<i4")
        label = f"{self._label}{name} {result_type}".encode()
        keys = [
            compute_digest(label, mask.tobytes(), row.tobytes())
            for mask, row in zip(np.packbits(masks, 1), indices, strict=True)
        ]

        def compute_missing(rows: list[int]) -> list[np.ndarray | None]:
            (base,), settings = batch.params, value_indices[rows].tolist()
            part = batch._replace(
                masks=batch.masks[rows],
                params=[base | space.decode_params(row) for row in settings],
                split_indices=None
                if requested_splits is None
                else requested_splits[rows],
            )
            return self._collect_results(compute(part), len(rows), finish)

        return self._get_namespace(name).lookup(keys, compute_missing, masks)

    def get_or_compute_arrays(
        self, name: str, batch: FitBatch, compute: Callable[[], Arrays | None]
    ) -> Arrays | None:
        """Return the result of ``compute`` for ``batch``, through any checkpoint."""
        if self._monitor.cache.path is None:
            return compute()

        def compute_packed(_: list[int]) -> list[np.ndarray | None]:
            arrays = compute()
            return [None if arrays is None else pack_arrays(arrays)]

        request = describe_value(
            [batch.masks, batch.params, batch.fidelity.name]
        ).encode()
        key = compute_digest(request, describe_state(batch.warm_start))
        namespace = self._get_namespace(name)
        (vector,) = namespace.lookup([key], compute_packed)
        return None if vector is None else unpack_arrays(vector)
