"""LightGBM as a family. All splits are boosted in lockstep, and stop together."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
from sklearn.pipeline import Pipeline

from hybjax.data.columns import ColumnMetadata
from hybjax.data.preparation import make_native_preparation
from hybjax.data.preparation.calendar import find_date_columns
from hybjax.data.splits import Split
from hybjax.families.base import FitResults, ModelFamily
from hybjax.families.messages import (
    FamilyTraits,
    Fidelity,
    FitBatch,
    FitResult,
    Importance,
    Proposal,
    RefitTask,
    Resources,
    SplitMasks,
    SplitValues,
    State,
    Trial,
    Tuning,
    TuningStep,
)
from hybjax.families.pattern_search import sort_trials
from hybjax.families.trees import encoding, library, space
from hybjax.families.trees.ablation import Ablation
from hybjax.families.trees.boosting import Booster, train_boosters
from hybjax.families.trees.importance import (
    can_hold_out,
    compute_permutation_importance,
    make_unused_row_splits,
)
from hybjax.families.trees.refit import refit_trees
from hybjax.families.trees.table import BoostingTable
from hybjax.models import Unsupported
from hybjax.problem import Problem
from hybjax.problem.model import ModelSpec
from hybjax.problem.training_data import TrainingData
from hybjax.space import Params
from hybjax.targets import LossTarget

MAX_TREE_COLUMNS = 400  # feature groups times the trees of one round, for a quick fit
# With any number of classes, since a later start can miss useful columns.
MIN_START_GROUPS = 32
MAX_ABLATED = 10  # groups, for which refits cost about as much as an evaluation
MAX_PERMUTED = 40  # groups, for which a ranking costs about as much as an evaluation
# Of the last ranking in the next. Each holds out other rows, so this averages them.
IMPORTANCE_MOMENTUM = 0.5
RANKING_STATE = ("importance", "ranking_count", "increase")
GAIN_FRACTION = 0.1  # of an importance that is split gain, which orders the near zeros


@dataclass(frozen=True)
class TreesData:
    problem: Problem
    model: ModelSpec
    resources: Resources

    tables: dict[bool, BoostingTable] = field(default_factory=dict)

    def get_table(self, settings: Params) -> BoostingTable:
        """Return the prepared table, with any calendar features of ``settings``."""
        calendar = settings.get(space.CALENDAR, False)
        if calendar not in self.tables:
            preparation = replace(self.model.preparation, calendar=calendar)
            model = self.model._replace(preparation=preparation)
            self.tables[calendar] = BoostingTable(self.problem, model)
        return self.tables[calendar]

    @cached_property
    def fixed(self) -> Params:
        """The user's own settings, which are not tuned."""
        return space.get_user_settings(self.model.estimator)

    @property
    def is_costly(self) -> bool:
        """Whether a round has so many trees that only necessary fits are made."""
        return self.resources.preset.has_many_classes(self.problem.target)

    @property
    def search_rate(self) -> float:
        return space.LOW_FIDELITY_RATE if self.is_costly else space.SEARCH_RATE

    @cached_property
    def unused_row_splits(self) -> list[Split]:
        return make_unused_row_splits(self.problem)


def _boost_splits(data: TreesData, batch: FitBatch, index: int) -> FitResult:
    """Boost every split until their mean test loss stops falling."""
    settings, map_function = batch.params[index], data.resources.executor.each
    table = data.get_table(settings)

    def make_booster(fit: tuple[int, np.ndarray]) -> tuple[Booster, np.ndarray]:
        part = table.take(*fit, settings)
        return table.make_booster(part, settings), table.get_groups(part.layout)

    fits = batch.list_fits(index, len(data.problem.splits))
    boosters, groups = zip(*map_function(make_booster, fits), strict=True)
    max_rounds = (settings | data.fixed)["n_estimators"]
    rounds, predictions = train_boosters(boosters, max_rounds, map_function)
    gains = [
        np.bincount(by_column, booster.get_split_gains(rounds), batch.masks.shape[2])
        for booster, by_column in zip(boosters, groups, strict=True)
    ]
    state = {
        **(batch.warm_start or {}),
        "rounds": np.array(rounds),
        "gains": np.array(gains),
        "is_competitive": np.array(
            batch.fidelity is Fidelity.HIGH and not data.is_costly
        ),
    }
    return FitResult(list(map(table.scale.unstandardise, predictions)), state)


def _boost_recorded(data: TreesData, batch: FitBatch) -> dict[int, FitResult]:
    """Boost each candidate for its recorded rounds, at the search's learning rate."""
    table = data.get_table(batch.params[0])

    def predict(job: tuple[int, int, np.ndarray]) -> np.ndarray:
        index, split_index, mask = job
        settings = space.make_quick_settings(batch.params[index], data.search_rate)
        booster = table.train(table.take(split_index, mask, settings), settings)
        return table.scale.unstandardise(booster.evaluate().prediction)

    indices, count = range(len(batch.params)), len(data.problem.splits)
    jobs = [(i, *fit) for i in indices for fit in batch.list_fits(i, count)]
    predictions = data.resources.executor.each(predict, jobs)
    return {i: FitResult(predictions[i * count :][:count]) for i in indices}


def _preserves_mean(problem: Problem, trial: Trial) -> bool:
    if "objective" not in trial.params or trial.predictions is None:
        return True
    rows = np.concatenate([test for _, test in problem.splits])
    weight = None if problem.rows.weight is None else problem.rows.weight[rows]
    predicted = np.concatenate(trial.predictions)
    return space.preserves_mean(problem.rows.y[rows], predicted, weight)


def _try_changes(data: TreesData, best: Trial, changes: list[Params]) -> Tuning:
    """Try each of ``changes`` in order, until one improves on ``best``."""
    tried: list[Trial] = []
    for change in changes:
        if change.keys() & data.fixed.keys():
            break
        tried += yield Proposal([best.params | change])
        if tried[-1].score > best.score:
            break
    return [trial for trial in tried if _preserves_mean(data.problem, trial)]


def _tune(data: TreesData, default: Trial) -> Tuning:
    """Try a log link, then other leaf counts."""
    tried, problem = [default], data.problem
    if problem.target.is_least_squares and not data.model.preparation.scale_target:
        changes = space.list_log_link_settings(problem.rows.y, default.params)
        tried += yield from _try_changes(data, default, changes)
    best = max(tried, key=lambda trial: trial.score)
    changes = space.list_leaf_alternatives(default.params)
    return tried + (yield from _try_changes(data, best, changes))


def _tune_regularization(data: TreesData, best: Trial) -> Tuning:
    """Halve the learning rate, then scale each regulariser up or down in turn."""
    slower = {"learning_rate": best.params["learning_rate"] / 2}
    tried = [best, *(yield from _try_changes(data, best, [slower]))]
    for name in space.REGULARIZERS:
        best = max(tried, key=lambda trial: trial.score)
        tried += yield from _try_changes(
            data, best, space.list_scaled(best.params, name)
        )
    return sort_trials(tried)


def _normalize(values: np.ndarray) -> np.ndarray:
    totals = np.abs(values).sum(1, keepdims=True)
    return values / np.where(totals > 0, totals, 1)


def _rank_by_ablation(
    data: TreesData, batch: FitBatch, state: State, drop_count: int
) -> Importance:
    """Return one ranking for all splits, from refits on the rows that none tests."""
    settings = space.make_ranking_settings(
        batch.params[0] | data.fixed, int(state["rounds"])
    )
    settings |= space.UNSAMPLED  # so that a difference has no sampling noise
    table = data.get_table(settings).with_splits(data.unused_row_splits)

    @cache
    def compute_loss(mask: tuple[bool, ...]) -> float:
        indices = range(len(data.unused_row_splits))
        parts = (table.take(index, np.array(mask), settings) for index in indices)
        return sum(table.train(part, settings).evaluate().loss for part in parts)

    ablation = Ablation(
        lambda masks: np.array(
            data.resources.executor.each(compute_loss, map(tuple, masks))
        ),
        data.problem.features.forced,
        state.get("increase"),
    )
    ranks = ablation.compute_importance(batch.masks[-1, 0], drop_count)
    return Importance(ranks[None], False, {**state, "increase": ablation.increase})


def _rank_by_permutation(data: TreesData, batch: FitBatch, state: State) -> Importance:
    """Return held-out importances, averaged with those of the earlier sizes."""
    settings = space.make_ranking_settings(
        batch.params[0] | data.fixed, int(state["rounds"])
    )
    table, count = data.get_table(settings), int(state.get("ranking_count", 0))
    increases = data.resources.executor.each(
        lambda index: compute_permutation_importance(
            data.problem, table, index, batch.masks[index, 0], settings, count
        ),
        range(len(data.problem.splits)),
    )
    mean = _normalize(np.array(increases))
    if count:
        momentum = min(count / (count + 1), IMPORTANCE_MOMENTUM)
        mean += momentum * (state["importance"] - mean)
    values = mean.clip(0) + GAIN_FRACTION * _normalize(state["gains"])
    update = {"importance": mean, "ranking_count": np.array(count + 1)}
    return Importance(values, state={**state, **update})


@dataclass(frozen=True)
class TreesFamily(ModelFamily[TreesData]):
    """The built-in trees or, given ``model``, the user's own LightGBM estimator."""

    model: ModelSpec | None = None
    name: str | None = "trees"

    def check_support(self, problem: Problem) -> None:
        if problem.target.degrees_of_freedom > problem.target.raw_score_count:
            raise Unsupported("LightGBM takes one target.")
        try:
            library.import_lightgbm()
        except ImportError as error:
            raise Unsupported(str(error)) from None

    def _make_model(
        self, rows: TrainingData, columns: ColumnMetadata, seed: int, params: Params
    ) -> ModelSpec:
        """Return a model that standardises the target if float32 requires it.

        Under the default objective, that changes nothing else.
        """
        if self.model is None:
            estimator_class = getattr(
                library.import_lightgbm(), rows.target.lightgbm_class_name
            )
            estimator = estimator_class(random_state=seed % 2**31)
            if isinstance(rows.target, LossTarget):  # others have the default objective
                estimator.set_params(**rows.target.get_lightgbm_objective())
            preparation = replace(
                make_native_preparation(columns),
                calendar=params.get(space.CALENDAR, False),
            )
        else:
            estimator = self.model.estimator
            preparation = replace(self.model.preparation, columns=columns)
        objective = params.get("objective", estimator.objective)
        is_plain = rows.target.is_least_squares and objective in (None, "regression")
        if is_plain and space.loses_precision(rows.y):
            preparation = replace(preparation, scale_target=True)
        return ModelSpec(estimator, preparation)

    def prepare_data(self, problem: Problem, resources: Resources) -> TreesData:
        model = self._make_model(problem.rows, problem.columns, problem.seed, {})
        return TreesData(problem, model, resources)

    def get_traits(self, data: TreesData) -> FamilyTraits:
        max_groups = MAX_TREE_COLUMNS / data.problem.target.raw_score_count
        reason = "trees are fitted by LightGBM"
        return FamilyTraits(
            "sklearn",
            reason,
            max_groups=max(max_groups, MIN_START_GROUPS),
            is_costly=data.is_costly,
        )

    def adapt_state(
        self,
        data: TreesData,
        state: State | None,
        masks: SplitMasks,
        importance_ratio: SplitValues,
    ) -> State:
        """Keep the rankings' state, and drop that of the last fit."""
        state = {k: v for k, v in (state or {}).items() if k in RANKING_STATE}
        if "importance" in state:
            state["importance"] = state["importance"] * importance_ratio[:-1]
        return state

    def _make_default_settings(self, data: TreesData) -> Params:
        columns, rows = data.problem.columns, data.problem.rows
        dispersion = rows.target.estimate_dispersion(rows.y, rows.weight)
        settings = space.make_default_settings(data.problem.train_count, dispersion)
        if self.model is None and len(encoding.find_encoded(columns.category_counts)):
            settings[space.TARGET_ENCODING] = True
        if self.model is None and find_date_columns(columns):
            settings[space.CALENDAR] = True
        return settings

    def propose_params(self, data: TreesData, step: TuningStep) -> Tuning:
        is_high = step.fidelity is Fidelity.HIGH and not data.is_costly
        rate = space.SEARCH_RATE if is_high else space.LOW_FIDELITY_RATE
        sampling = space.make_column_sampling(int(step.masks[-1].sum()))

        def make_proposal(settings: Params) -> Proposal:
            settings = settings | {"learning_rate": rate} | sampling
            return Proposal([{k: settings[k] for k in settings if k not in data.fixed}])

        history, defaults = step.history, self._make_default_settings(data)
        tried = yield make_proposal(history[-1].params if history else defaults)
        if not _preserves_mean(data.problem, tried[0]):
            tried = yield make_proposal(defaults)
        # The first size is the slowest, and does not yet show whether trees are
        # competitive.
        has_tuned = any(trial.fidelity is Fidelity.HIGH for trial in history[1:])
        if is_high and history and not has_tuned:
            tried = yield from _tune(data, tried[0])
        return sort_trials(tried)

    def fine_tune(
        self, data: TreesData, step: TuningStep, best: Trial
    ) -> Tuning | None:
        return (
            _tune_regularization(data, best)
            if data.resources.preset.tunes_trees
            else None
        )

    def propose_members(self, data: TreesData, step: TuningStep, best: Trial) -> Tuning:
        if data.is_costly:
            return []
        columns = data.problem.features.support(step.masks[-1])
        counts = data.problem.columns.category_counts[columns]
        changes = space.list_member_changes(
            len(counts), has_encoded=len(encoding.find_encoded(counts)) > 0
        )
        tried = yield Proposal([best.params | change for change in changes])
        return [trial for trial in tried if _preserves_mean(data.problem, trial)]

    def fit_batch(self, data: TreesData, batch: FitBatch) -> FitResults:
        if batch.fidelity is Fidelity.FIXED:
            yield _boost_recorded(data, batch)
            return
        for index in range(len(batch.params)):
            yield {index: _boost_splits(data, batch, index)}

    def compute_importance(
        self, data: TreesData, batch: FitBatch, drop_count: int
    ) -> Importance | None:
        state, problem = batch.warm_start or {}, data.problem
        count = batch.masks[-1].sum() if state.get("is_competitive") else np.inf
        has_costs = problem.features.has_custom_costs
        if count <= MAX_ABLATED and data.unused_row_splits and not has_costs:
            return _rank_by_ablation(data, batch, state, drop_count)
        if count <= MAX_PERMUTED and can_hold_out(problem):
            return _rank_by_permutation(data, batch, state)
        return Importance(state["gains"]) if "gains" in state else None

    def get_final_params(self, data: TreesData, trial: Trial) -> Params:
        assert trial.state is not None
        rounds, row_ratio = int(trial.state["rounds"]), data.problem.row_ratio
        return space.make_final_settings(
            trial.params, rounds, data.fixed, row_ratio, data.search_rate
        )

    def refit_estimator(self, task: RefitTask) -> Pipeline:
        model = self._make_model(task.rows, task.columns, task.seed, task.params)
        return refit_trees(model, task)
