"""A problem's rows as LightGBM takes them, and a booster for any split and subset."""

import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from hybjax.data.columns import take_columns, take_rows
from hybjax.data.preparation.layout import Layout
from hybjax.data.preparation.settings import remap_setting
from hybjax.data.splits import Split
from hybjax.evaluation.fallback.fitting import TargetScale
from hybjax.families.trees import encoding, space
from hybjax.families.trees.boosting import (
    Booster,
    BoostingData,
    LossBooster,
    make_training_settings,
)
from hybjax.problem import Problem
from hybjax.problem.model import ModelSpec
from hybjax.space import Params
from hybjax.targets import LossTarget


class SplitTable(NamedTuple):
    """The columns of one subset, on the training and the test rows of one split."""

    train: BoostingData
    test: BoostingData
    layout: Layout


class BoostingTable:
    """A problem's rows as LightGBM takes them."""

    def __init__(self, problem: Problem, model: ModelSpec) -> None:
        rows, preparation = problem.rows, model.preparation
        self._prepared = preparation.prepare(rows.X, problem.features.group_index >= 0)
        self._settings = make_training_settings(model.estimator, problem.target)
        self._class_weight = getattr(model.estimator, "class_weight", None)
        self._problem, self._labels = problem, problem.target.encode_values(rows.y)
        self.scale = TargetScale(0, 1)
        if preparation.scale_target:
            self.scale = TargetScale.from_values(rows.y)
            self._labels = self.scale.standardise(rows.y)
        self._encoded = encoding.find_encoded(self._prepared.layout.n_codes)
        self._encodings: dict[int, list[np.ndarray]] = {}  # by split index

    def with_splits(self, splits: list[Split]) -> "BoostingTable":
        """Return the same prepared table, for other ``splits``."""
        other = copy.copy(self)
        other._problem, other._encodings = self._problem.with_splits(splits), {}
        return other

    def get_groups(self, layout: Layout) -> np.ndarray:
        """Return the feature group of each column of ``layout``."""
        return self._problem.features.group_index[layout.sources]

    def _get_encodings(self, split_index: int) -> list[np.ndarray]:
        """Return the training and the test encodings: (rows, columns, outputs)."""
        if split_index not in self._encodings:
            problem, X = self._problem, self._prepared.X[:, self._encoded]
            train, test = problem.splits[split_index]
            y = encoding.make_encoder_target(problem.rows)[train]
            encoder = encoding.make_encoder(y, problem.seed)
            parts = encoder.fit_transform(X[train], y), encoder.transform(X[test])
            self._encodings[split_index] = [
                values.reshape(len(values), X.shape[1], -1) for values in parts
            ]
        return self._encodings[split_index]

    def take(self, split_index: int, mask: np.ndarray, settings: Params) -> SplitTable:
        """Return the groups ``mask`` of a split, encoded as ``settings`` say."""
        layout, split = self._prepared.layout, self._problem.splits[split_index]
        is_kept, encoded = mask[self.get_groups(layout)], self._encoded
        is_encoded = is_kept[encoded] & settings.get(space.TARGET_ENCODING, False)
        columns = np.setdiff1d(np.flatnonzero(is_kept), encoded[is_encoded])
        tables: list[Any] = [
            take_columns(take_rows(self._prepared.X, rows), columns) for rows in split
        ]
        layout = layout.take(columns)
        if is_encoded.any():
            parts = [
                values[:, is_encoded] for values in self._get_encodings(split_index)
            ]
            tables = [
                np.hstack([X, values.reshape(len(X), -1)])
                for X, values in zip(tables, parts, strict=True)
            ]
            added = np.repeat(encoded[is_encoded], parts[0].shape[2])
            layout = self._prepared.layout.take(np.append(columns, added))
            layout.n_codes[len(columns) :] = 0
        y, weight = self._problem.rows.y, self._problem.rows.weight
        weight = np.ones(len(y)) if weight is None else weight
        train, test = (
            BoostingData(X, self._labels[rows], weight[rows])
            for X, rows in zip(tables, split, strict=True)
        )
        if self._class_weight is not None:
            by_class = compute_sample_weight(self._class_weight, y[split[0]])
            train = train._replace(weight=train.weight * by_class)
        return SplitTable(train, test, layout)

    def make_booster(self, table: SplitTable, settings: Params) -> Booster:
        """Return an untrained booster of ``table``."""
        train, test, layout = table
        target, settings = (
            self._problem.target,
            space.select_lightgbm_settings(settings),
        )
        objective = (target.get_lightgbm_objective() | settings)["objective"]
        if objective in ("tweedie", "poisson") and not space.supports_log_link(train.y):
            settings = settings | {"objective": "regression"}
        settings = self._settings | settings
        settings = {key: remap_setting(key, settings[key], layout) for key in settings}
        categorical = np.flatnonzero(layout.n_codes).tolist()
        settings.setdefault("categorical_column", categorical)
        if isinstance(target, LossTarget):
            return LossBooster(target, settings, train, test)
        return Booster(settings, train, test)

    def train(self, table: SplitTable, settings: Params) -> Booster:
        """Return a booster of ``table``, after the ``n_estimators`` of ``settings``."""
        booster = self.make_booster(table, settings)
        booster.add_rounds(settings["n_estimators"])
        return booster
