"""One family's data on the devices, and the choice of solver for each candidate.

A candidate goes to the family's reference solver: in NumPy for a short job on a CPU,
and otherwise compiled. A
specialized solver from ``Family.shortcuts`` is tried first once the operations that it
could save exceed the cost of its compilation. They are counted and never timed, so the
choice is the same in every run, whichever executables are cached.
"""

import math
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hybjax.evaluation import folds, memory
from hybjax.evaluation.eager import MAX_EAGER_FITS, MIN_THREADED_WORK, EagerSolver
from hybjax.evaluation.executors import Executor, one_blas_thread, programs
from hybjax.evaluation.executors.base import copy_to_host, round_batch_size, take_items
from hybjax.evaluation.fitness import CandidateIndices
from hybjax.evaluation.importance import RankedCandidates, ScoreAndRank
from hybjax.evaluation.scoring import (
    CandidateBatch,
    CandidateResult,
    CandidateScorer,
    ReferenceSolver,
    run_folds_separately,
)
from hybjax.evaluation.task import CrossValidationTask, round_up
from hybjax.metrics import Metric
from hybjax.metrics.outputs import encode_columns
from hybjax.models.arrays import DeviceData
from hybjax.models.base import Family, Fit, Fold, Shape, Solver

# The operations that two cores do in a second of compilation, which uses only one.
OPERATIONS_PER_SECOND = 1.2e11
# A narrower reference executable takes half a second to compile, and serves some 300
# fits. So it must divide the work by this factor, for a fit of 2 ms at least.
MIN_WORK_RATIO = 6
MIN_WORK = 1e8
RETRY_BATCH_SIZE = 8  # few candidates fail, and padding costs as much as they do
FOLD_STEP = 8  # folds are padded to this, so that scorers share reference executables

SolverChain = tuple[Solver, ...]  # tried in turn until one gives a score


class _SolverOptions(NamedTuple):
    reference: ReferenceSolver
    work: float  # of the reference solver, on all the folds that are asked for
    specialized: SolverChain


class Engine:
    """Fits and scores candidates of ``family`` on ``task``, through ``executor``.

    Unless ``may_run_eagerly``, the reference solver is compiled for any job.
    """

    def __init__(
        self,
        task: CrossValidationTask,
        family: Family,
        metric: Metric,
        executor: Executor,
        may_run_eagerly: bool = False,
    ) -> None:
        self.task, self.family = task, family
        self.metric, self.executor = metric, executor
        self.shape = Shape(
            n_rows=folds.pad_count(len(task.y)),
            n_train=folds.pad_train_count(task),
            n_columns=folds.pad_column_count(task.X.shape[1]),
            n_outputs=math.prod(task.target_type.prediction_shape),
            n_folds=len(task.splits),
            complementary=folds.is_complementary(task),
            smooth=metric.smooth,
            batched=executor.batched,
            slow_float64=executor.slow_float64,
            partitioned=folds.is_partitioned(task),
        )
        self._is_eager = (
            may_run_eagerly and family.runs_eagerly and not executor.batched
        )
        is_traced = family.has_traced_importance
        self._ranks_on_device = executor.batched and is_traced
        self._widths = self._list_reference_widths()
        self._options_cache: dict[tuple[int, bool], _SolverOptions] = {}
        self._counted_work: dict[tuple[Solver, bool], float] = defaultdict(float)
        self._batch_sizes: dict[bool, int] = {}  # by ``all_folds``
        self._max_selected = 0  # of any candidate so far
        self._prepared: set[tuple[SolverChain, bool]] = set()
        table_bytes = 8 * self.shape.n_rows * (self.shape.n_columns + len(task.splits))
        self._free_bytes = executor.get_free_bytes() - table_bytes

    def check_memory(self) -> None:
        """Raise ``MemoryError`` if no solver can fit all the columns."""
        widest = self._get_options(self.shape.n_columns, all_folds=False)
        required_bytes = min(
            map(self._estimate_bytes, (widest.reference, *widest.specialized))
        )
        description = (
            f"A {type(self.task.estimator).__name__} of {len(self.task.y):,} rows"
        )
        memory.require_free_bytes(required_bytes, self._free_bytes, description)

    def _list_reference_widths(self) -> list[int]:
        """Return the reference solver's widths, descending: one on an accelerator."""
        work = partial(self.family.work, self.shape)
        widths = [width := self.shape.n_columns]
        while width > 7 and work(widths[-1]) > MIN_WORK and not self.shape.batched:
            width -= 8
            if work(width) * MIN_WORK_RATIO <= work(widths[-1]):
                widths.append(width)
        return widths

    def _estimate_bytes(self, solver: Solver) -> int:
        return solver.n_bytes(self.shape)

    def _get_options(self, n_selected: int, all_folds: bool) -> _SolverOptions:
        if (n_selected, all_folds) not in self._options_cache:
            shape = self.shape if all_folds else self.shape._replace(n_folds=1)
            width = min(width for width in self._widths if width >= n_selected)
            n_train = shape.n_train if self.family.sorts_rows else shape.n_rows
            self._options_cache[n_selected, all_folds] = _SolverOptions(
                ReferenceSolver(self.family, width, self.metric.n_classes, n_train),
                shape.n_folds * self.family.work(shape, width),
                self.family.shortcuts(shape, n_selected),
            )
        return self._options_cache[n_selected, all_folds]

    def count_work(self, n_selected: np.ndarray, all_folds: bool) -> float:
        """Return the reference solver's operations, given each candidate's columns."""
        return sum(self._get_options(n, all_folds).work for n in n_selected.tolist())

    def expect(self, n_selected: np.ndarray, all_folds: bool, n_batches: int) -> None:
        """Count announced work towards the compilation of specialized solvers.

        ``n_selected``, of shape (candidates,), has the column counts of a batch that
        will be requested ``n_batches`` times, on ``all_folds`` or on one fold each.
        """
        # Rounding varies with an executable's batch size. So that follows the first
        # announced batch, and not what a checkpoint leaves of it to be computed.
        self._batch_sizes.setdefault(all_folds, len(n_selected))
        self._max_selected = int(n_selected.max(initial=self._max_selected))
        fold_count = self.shape.n_folds if all_folds else 1
        self._is_eager &= len(n_selected) * fold_count * n_batches <= MAX_EAGER_FITS
        for count in n_selected.tolist():
            options = self._get_options(count, all_folds)
            for solver in options.specialized:
                self._counted_work[solver, all_folds] += n_batches * options.work

    def _select_chain(self, n_selected: int, all_folds: bool) -> SolverChain:
        """Return the solvers to try, in order, for ``n_selected`` columns."""
        reference, _, specialized = self._get_options(n_selected, all_folds)
        if self._is_eager:
            reference = EagerSolver(**vars(reference))
        chain = [
            solver
            for solver in specialized
            # On an accelerator, a reference solver is as slow to compile as any.
            if self.shape.batched
            or self._counted_work[solver, all_folds]
            >= solver.compile_seconds * OPERATIONS_PER_SECOND
        ]
        within_memory = [
            solver
            for solver in (*chain, reference)
            if self._estimate_bytes(solver) <= self._free_bytes
        ]
        return tuple(within_memory) or specialized

    @cached_property
    def _tables(self) -> tuple[DeviceData, DeviceData]:
        """The data as NumPy arrays, and on the devices. On a CPU they share memory."""
        on_host = folds.make_device_data(self.task, self.family)
        on_devices = self.executor.put(on_host)
        is_cpu = self.executor.platform == "cpu"
        return copy_to_host(on_devices) if is_cpu else on_host, on_devices

    def _put_changed_fields(self, data: DeviceData) -> DeviceData:
        """Return ``data`` on the devices, copying only fields that are not there."""
        fields = zip(data, *self._tables, strict=True)
        return DeviceData._make(
            on_devices if value is on_host else self.executor.put(value)
            for value, on_host, on_devices in fields
        )

    @cached_property
    def _reference_data(self) -> DeviceData:
        on_host, count = self._tables[0], self.shape.n_folds
        padded = take_items(
            on_host.folds, np.arange(round_up(count, FOLD_STEP)) % count
        )
        return self._put_changed_fields(on_host._replace(folds=padded))

    @cached_property
    def _extended_data(self) -> DeviceData:
        with one_blas_thread():  # otherwise BLAS threads compete with the workers
            return self._put_changed_fields(self.family.extend(self._tables[0]))

    def _get_data(self, solver: Solver) -> DeviceData:
        if isinstance(solver, EagerSolver):
            return self._tables[0]
        if isinstance(solver, ReferenceSolver):
            return self._reference_data
        reads_extension = getattr(solver, "reads_extension", True)
        return self._extended_data if reads_extension else self._tables[1]

    def _make_call(
        self, solver: Solver, batch: CandidateBatch
    ) -> tuple[CandidateScorer, DeviceData, CandidateBatch, int]:
        """Return the executor's function, shared data, batch and ``bytes_each``."""
        family, is_ranked = self.family, isinstance(batch, RankedCandidates)
        optimization_level = programs.FULL if family.compile_fully else programs.FAIR
        # A CPU always returns predictions, and so ranks with the same executable.
        keeps_prediction = family.has_saliency and (is_ranked or not self.shape.batched)
        fields = solver, self.metric, optimization_level, keeps_prediction
        function, bytes_each = CandidateScorer(*fields), self._estimate_bytes(solver)
        if is_ranked and self._ranks_on_device:
            function = ScoreAndRank(*fields, family)
            bytes_each += Family.n_bytes(family, self.shape, solver.width)
        items = CandidateBatch(batch.index[:, : solver.width], batch.hypers, batch.fold)
        return function, self._get_data(solver), items, bytes_each

    def _solve(
        self, chain: SolverChain, batch: CandidateBatch, batch_size: int | None
    ) -> CandidateResult:
        """Run ``chain[0]`` on ``batch``, and the rest of ``chain`` on its failures."""
        solver = chain[0]
        is_by_fold = batch.fold is None and isinstance(solver, ReferenceSolver)
        if batch_size and is_by_fold:
            batch_size *= self.shape.n_folds

        def run(items: CandidateBatch) -> CandidateResult:
            if isinstance(solver, EagerSolver):
                return solver.score_batch(self._get_data(solver), self.metric, items)
            function, data, items, bytes_each = self._make_call(solver, items)
            return self.executor.run(
                function,
                data,
                items,
                bytes_each=bytes_each,
                batch_size=batch_size and round_batch_size(batch_size),
            )

        if is_by_fold:
            result = run_folds_separately(run, batch, self.shape.n_folds)
        else:
            result = run(batch)
        failed = np.flatnonzero(np.isnan(result.scores).any(1))
        if len(failed) and chain[1:]:
            retried = self._solve(
                chain[1:], take_items(batch, failed), RETRY_BATCH_SIZE
            )
            for values, retried_values in zip(result, retried, strict=True):
                values[failed] = retried_values
        return result

    def _start_compilation(self, solver: Solver, batch: CandidateBatch) -> None:
        function, data, items, bytes_each = self._make_call(solver, batch)
        self.executor.prepare(
            function, data, items, bytes_each=bytes_each, batch_size=RETRY_BATCH_SIZE
        )

    def prepare_reference(self, n_hypers: int) -> None:
        """Start to compile the reference solvers of all widths, concurrently."""
        # On an accelerator, the size of the first batch is part of the executable.
        if self.shape.batched or self._is_eager:
            return
        index = np.zeros((1, self.shape.n_columns), np.int32)
        example = CandidateBatch(index, np.ones((1, n_hypers)), np.zeros(1, int))
        for width in self._widths:
            self._start_compilation(
                self._get_options(width, all_folds=False).reference, example
            )

    def _prepare_chain(self, chain: SolverChain, batch: CandidateBatch) -> None:
        """Create a new ``chain``'s data, and start to compile its later solvers."""
        if (chain, batch.fold is None) in self._prepared:
            return
        self._prepared.add((chain, batch.fold is None))
        for rank, solver in enumerate(chain):
            self._get_data(solver)
            if rank and not isinstance(solver, ReferenceSolver):
                self._start_compilation(solver, batch)

    def run(
        self, batch: CandidateBatch
    ) -> Generator[tuple[CandidateIndices, CandidateResult], None, None]:
        """Yield the candidates' indices and results, in parts as they finish."""
        counts = (batch.index < self.shape.n_columns).sum(1).tolist()
        if self.shape.batched:  # one solver for the batch, and for narrower ones later
            self._max_selected = max(*counts, self._max_selected)
            counts = [self._max_selected] * len(counts)
        by_count = {n: self._select_chain(n, batch.fold is None) for n in set(counts)}
        chains = list(dict.fromkeys(by_count.values()))
        chain_indices = np.array([chains.index(by_count[count]) for count in counts])
        for chain in chains:
            self._prepare_chain(chain, batch)

        batch_size = self._batch_sizes.get(batch.fold is None)

        def solve_part(
            rows: CandidateIndices,
        ) -> list[tuple[CandidateIndices, CandidateResult]]:
            groups = {
                i: rows[chain_indices[rows] == i] for i in set(chain_indices[rows])
            }
            return [
                (group, self._solve(chains[i], take_items(batch, group), batch_size))
                for i, group in groups.items()
            ]

        # The slowest first: the widest, and then those with the weakest penalty.
        widths = np.array([chain[0].width for chain in chains])[chain_indices]
        order = np.lexsort((*batch.hypers.T[:1], -widths))
        n_bytes = max(self._estimate_bytes(chain[0]) for chain in chains)
        work = self._get_options(max(counts), all_folds=False).work
        if isinstance(chains[0][0], EagerSolver) and work < MIN_THREADED_WORK:
            with one_blas_thread():
                yield from solve_part(order)
            return
        with closing(self.executor.iter_parts(solve_part, order, n_bytes)) as parts:
            for _, groups in parts:
                yield from groups

    def compute_importance(
        self, candidate: CandidateBatch, prediction: np.ndarray
    ) -> np.ndarray:
        """Return the importance of each selected column of one ``RankedCandidates``.

        ``prediction`` is its ``CandidateResult.prediction``.
        """
        selected = candidate.index[candidate.index < self.shape.n_columns]
        if self._ranks_on_device:
            return prediction[: len(selected)]
        on_host = self._tables[0]
        split = take_items(on_host.folds, candidate.fold)
        rows = np.flatnonzero(split.train_weight)
        X = on_host.columns[np.ix_(selected, rows)].T
        y = encode_columns(self.task.target[rows], self.metric.n_classes) - split.offset
        fold = Fold(X, y, split.train_weight[rows], len(selected), len(rows))  # type: ignore[arg-type]
        return self.family.saliency(fold, Fit(prediction[rows]), candidate.hypers)  # type: ignore[arg-type]
