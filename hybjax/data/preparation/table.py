"""Order-preserving preprocessing of a table, by a scikit-learn transformer."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from hybjax.data.column_types import (
    FEW_CATEGORIES,
    ColumnType,
    compose_functions,
    make_function_step,
    make_reader,
)
from hybjax.data.columns import (
    ColumnMetadata,
    iter_row_blocks,
    take_column,
    take_columns,
    take_rows,
)
from hybjax.data.outliers import OUTLIER_DISTANCE
from hybjax.data.preparation.arguments import FitParams, map_tables
from hybjax.data.preparation.calendar import find_date_columns, make_calendar_steps
from hybjax.data.preparation.layout import Layout

# A column's rarer values share a one-hot column, which bounds the table's width.
MAX_ONE_HOT_COLUMNS = 256
# Dense one-hot columns of all high-cardinality columns together may exceed one of these
# limits, and not both: the time of a linear fit is quadratic in their count, and the
# values take 256 MiB.
MAX_TOTAL_ONE_HOT_COLUMNS, MAX_ONE_HOT_VALUES = 1024, 2**25
POOLED_CATEGORY = "(other)"
# A taller table's medians and scales are learnt on a sample, to within 1% of a scale.
TALL_ROWS, SAMPLE_ROWS = 100_000, 20_000
# The asinh transform is nearly the identity up to about this standardised value.
ASINH_SCALE = 3.0

Support = Bool[np.ndarray, " columns"]


class PreparedTable(NamedTuple):
    """A table after preprocessing, as an estimator receives it."""

    X: Any
    transformer: ColumnTransformer  # fitted, so it also transforms new rows
    layout: Layout
    fit_params: FitParams  # with their validation tables prepared alike

    @property
    def sources(self) -> Int[np.ndarray, " prepared"]:
        """The input column index of each prepared column."""
        return self.layout.sources

    @property
    def is_one_hot(self) -> Bool[np.ndarray, " prepared"]:
        return self.layout.is_one_hot


@dataclass(frozen=True)
class Preparation:
    """Preprocessing options. By default, columns are only converted to numbers."""

    columns: ColumnMetadata
    passthrough: bool = False  # the kept columns are not transformed
    exact: bool = False  # passthrough columns are cast to float64
    codes: bool = False  # text becomes ordinal codes, not one-hot columns
    max_codes: int | None = None
    accepts_sparse: bool = False  # so the one-hot width needs no limit
    clip_margin: float | None = None  # widths of the inlier range, kept on each side
    flag_outliers: bool = False  # adds a flag column for each column with outliers
    impute: bool = False
    scale: bool = False
    apply_asinh: bool = False
    scale_target: bool = False
    calendar: bool = False  # a date also gives its weekday, month, day and hour
    named: bool = False  # the result is a frame

    @property
    def names(self) -> np.ndarray:
        return self.columns.names

    @property
    def is_informative(self) -> Support:
        """The mask of the columns that are not constant after preprocessing."""
        return self.columns.is_varying if self.impute else self.columns.is_informative

    @cached_property
    def _one_hot_limit(self) -> int:
        """The maximum dense one-hot width of one column, within the table's limits."""
        counts = self.columns.category_counts[self.columns.is_varying]
        counts = counts[counts > FEW_CATEGORIES + 1].clip(max=MAX_ONE_HOT_COLUMNS)
        limit = max(
            MAX_TOTAL_ONE_HOT_COLUMNS, MAX_ONE_HOT_VALUES / self.columns.row_count
        )
        if counts.sum() <= limit:
            return MAX_ONE_HOT_COLUMNS
        return max(MAX_TOTAL_ONE_HOT_COLUMNS // len(counts), FEW_CATEGORIES + 1)

    @property
    def _has_sparse_output(self) -> bool:
        is_wide = self._one_hot_limit < MAX_ONE_HOT_COLUMNS
        is_allowed = self.accepts_sparse and not (self.named or self.codes)
        return self.columns.is_sparse or (is_wide and is_allowed)

    def _make_encoder(self) -> OneHotEncoder | OrdinalEncoder:
        if self.codes:
            return OrdinalEncoder(
                handle_unknown="use_encoded_value",
                unknown_value=np.nan,
                max_categories=self.max_codes,
            )
        if self._has_sparse_output:
            return OneHotEncoder(handle_unknown="ignore")
        return OneHotEncoder(
            handle_unknown="ignore",
            sparse_output=False,
            max_categories=self._one_hot_limit,
        )

    def _make_text_steps(self, indices: list[int]) -> Pipeline:
        steps = {"read": make_function_step(make_reader(ColumnType.TEXT))}
        if (repeated := self.columns.repeated_values.get(indices[0])) is not None:
            is_known = methodcaller("isin", [*repeated, np.nan])
            pool = methodcaller("where", is_known, POOLED_CATEGORY)
            as_frame = partial(pd.DataFrame, dtype=object)
            steps["pool"] = make_function_step(
                compose_functions(as_frame, pool, np.asarray)
            )
        return Pipeline([*steps.items(), ("encode", self._make_encoder())])

    def _make_clip_step(self, indices: list[int], clip_margin: float) -> Any:
        """Return a step that bounds the leverage of any value, and is continuous.

        Outliers must not decide their column's scale, and must stay distinguishable.
        So they are clipped one width from the inliers, or to the inliers if flagged.
        """
        ranges = self.columns.ranges
        low, high = ranges.low[indices], ranges.high[indices]
        has_outliers = np.isin(indices, list(ranges.outlier_rows))
        widths = np.where(has_outliers, 0 if self.flag_outliers else 1, clip_margin)
        margin = widths * (high - low)
        return make_function_step(
            np.clip,
            min=np.nan_to_num(low - margin, nan=-np.inf),
            max=np.nan_to_num(high + margin, nan=np.inf),
        )

    def _make_flag_steps(self, index: int) -> Pipeline:
        """Return steps that give 0 for an inlier, and rise to 1 or -1 for an outlier.

        A linear model then fits the outlier rows by a separate coefficient,
        whether they are errors or a real population.
        """
        low, high = self.columns.ranges.low[index], self.columns.ranges.high[index]
        margin = OUTLIER_DISTANCE * (high - low)
        knots = [low - margin, low, high, high + margin]
        return Pipeline(
            [
                (
                    "read",
                    make_function_step(make_reader(*self.columns.get_encoding(index))),
                ),
                ("flag", make_function_step(np.interp, xp=knots, fp=[-1, 0, 0, 1])),
                ("fill", make_function_step(np.nan_to_num)),
                ("scale", StandardScaler()),
            ]
        )

    def _make_number_steps(self, indices: list[int]) -> Pipeline:
        encoding, ranges = self.columns.get_encoding(indices[0]), self.columns.ranges
        steps = {
            "read": make_function_step(make_reader(*encoding, exact=not self.codes))
        }
        is_dense = not self.columns.is_sparse
        if self.clip_margin is not None and is_dense:
            steps["clip"] = self._make_clip_step(indices, self.clip_margin)
        if self.impute and is_dense and not ranges.has_missing[indices].any():
            steps["fill"] = make_function_step(
                np.nan_to_num, nan=ranges.median[indices]
            )
        elif self.impute:
            steps["fill"] = SimpleImputer(strategy="median", keep_empty_features=True)
        elif self.codes and is_dense:
            # LightGBM reads NaN as 0 in a column that had no NaN in training.
            medians = np.where(ranges.has_missing, np.nan, ranges.median)[indices]
            steps["fill"] = make_function_step(np.nan_to_num, nan=medians)
        if self.scale:
            steps["scale"] = StandardScaler(with_mean=is_dense)
        if self.apply_asinh and is_dense:
            shrink = methodcaller("__truediv__", ASINH_SCALE)
            stretch = methodcaller("__mul__", ASINH_SCALE)
            steps["squash"] = make_function_step(
                compose_functions(shrink, np.arcsinh, stretch)
            )
        if not is_dense:  # new rows may be dense, and LightGBM warns of sparse arrays
            steps["matrix"] = make_function_step(sparse.csr_matrix)
        return Pipeline(list(steps.items()))

    def _find_flagged(self, support: Support) -> list[int]:
        outlier_rows = self.columns.ranges.outlier_rows if self.flag_outliers else ()
        return [index for index in sorted(outlier_rows) if support[index]]

    def _make_transformers(self, support: Support) -> list[tuple[str, Any, list[int]]]:
        """Return a transformer for each run of adjacent columns with one encoding."""
        kept, columns = np.flatnonzero(support).tolist(), self.columns
        if self.passthrough:
            step = (
                make_function_step(make_reader(ColumnType.NUMBER))
                if self.exact
                else "passthrough"
            )
            return [("kept", step, kept)]

        def get_part_key(index: int) -> tuple:
            is_pooled = index in columns.repeated_values
            return *columns.get_encoding(index), index if is_pooled else None

        parts = []
        for (column_type, *_), adjacent in groupby(kept, get_part_key):
            indices = list(adjacent)
            is_text = column_type == ColumnType.TEXT
            make_steps = self._make_text_steps if is_text else self._make_number_steps
            name = f"{column_type.name.lower()}_{indices[0]}"
            parts.append((name, make_steps(indices), indices))
        for index in self._find_flagged(support):
            parts.append((f"outlier_{index}", self._make_flag_steps(index), [index]))
        return parts

    def _names_may_clash(self, support: Support) -> bool:
        """Return True if a one-hot name, such as ``size_big``, may equal a column's."""
        names = [str(name) for name in self.names[support]]
        texts = self.names[support & (self.columns.types == ColumnType.TEXT)]
        prefixes = tuple(f"{name}_" for name in texts)
        has_one_hot = not self.codes and not self.passthrough
        clashes = has_one_hot and any(name.startswith(prefixes) for name in names)
        return clashes or self.calendar or bool(self._find_flagged(support))

    def make_transformer(self, support: Support, X: Any = None) -> ColumnTransformer:
        """Return an unfitted transformer of all columns that keeps ``support``.

        Calendar features need the table ``X``.
        """
        parts = self._make_transformers(support)
        for index in find_date_columns(self.columns) if self.calendar else ():
            if support[index] and (
                steps := make_calendar_steps(
                    X, self.columns, index, as_basis=self.scale
                )
            ):
                parts.append((f"calendar_{index}", steps, [index]))
        transformer = ColumnTransformer(
            parts,
            sparse_threshold=float(self._has_sparse_output),
            verbose_feature_names_out=self._names_may_clash(support),
        )
        transformer.set_output(transform="pandas" if self.named else "default")
        if self.named and not self.passthrough:  # only the final output is a frame
            for _, steps, _ in parts:
                steps.set_output(transform="default")
        return transformer

    def _sample_rows(self, X: Any, support: Support) -> Any:
        """Return a row sample of ``X`` with every category and no constant column."""
        random = np.random.default_rng(0)
        rows = [random.choice(X.shape[0], SAMPLE_ROWS, replace=False)]
        rows += self.columns.ranges.outlier_rows.values() if self.flag_outliers else ()
        for index in np.flatnonzero(support & self.columns.is_varying):
            column = take_column(X, index)
            is_text = self.columns.types[index] == ColumnType.TEXT
            if is_text or column.iloc[rows[0]].nunique() < 2:
                rows.append(np.flatnonzero(~column.duplicated()))
        return take_rows(X, np.unique(np.concatenate(rows)))

    def _prepare_tall(self, transformer: Any, X: Any, support: Support) -> Any:
        """Return the transformed ``X``, in blocks so that no second copy is made."""
        width = transformer.fit_transform(self._sample_rows(X, support)).shape[1]
        if self.codes and not self.columns.types[support].any():
            return make_reader(ColumnType.NUMBER, exact=False)(take_columns(X, support))
        table = np.empty((X.shape[0], width))
        for rows in iter_row_blocks(X.shape[0]):
            table[rows] = transformer.transform(take_rows(X, rows))
        return table

    def prepare(
        self,
        X: Any,
        support: Support | None = None,
        fit_params: FitParams | None = None,
    ) -> PreparedTable:
        """Fit and apply the transformer of ``support`` to ``X`` and ``fit_params``.

        ``support`` is a mask of shape (columns,), and None keeps every column.
        """
        support = np.ones(len(self.names), bool) if support is None else support
        transformer = self.make_transformer(support, X)
        is_array_output = not (
            self.passthrough or self.named or self._has_sparse_output
        )
        if is_array_output and X.shape[0] > TALL_ROWS:
            table = self._prepare_tall(transformer, X, support)
        else:
            table = transformer.fit_transform(X)
        if not self.passthrough:  # arrays, for the warnings of a saved model
            ranges = self.columns.ranges
            margin = OUTLIER_DISTANCE * (ranges.high - ranges.low)
            transformer.expected_range_ = ranges.extremes + np.outer([-1, 1], margin)
            transformer.has_missing_ = ranges.has_missing
        layout = Layout(self.names, *_describe_outputs(transformer), table=X)
        fit_params = map_tables(fit_params or {}, transformer.transform)
        return PreparedTable(table, transformer, layout, fit_params)


def _count_categories(step: Any, column_count: int) -> np.ndarray:
    """Return each column's category count, or 0 if ``step`` is not an encoder."""
    if not isinstance(step, OneHotEncoder | OrdinalEncoder):
        return np.zeros(column_count, int)
    counts = np.array([len(values) for values in step.categories_])
    if isinstance(step, OrdinalEncoder):  # which gives a missing value no code
        counts -= [pd.isna(values).any() for values in step.categories_]
    return counts.clip(1, step.max_categories)


def _describe_outputs(transformer: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each output column's source, one-hot flag and count of codes."""
    sources, is_one_hot, n_codes = [], [], []
    for name, steps, indices in transformer.transformers_:
        if steps == "drop":
            continue
        if isinstance(steps, FeatureUnion):  # of one date
            outputs = transformer.output_indices_[name]
            indices = indices * (outputs.stop - outputs.start)
        last = steps[-1] if isinstance(steps, Pipeline) else None
        counts = _count_categories(last, len(indices))
        one_hot = isinstance(last, OneHotEncoder)
        sources.append(np.repeat(indices, counts if one_hot else 1))
        is_one_hot.append(np.full(len(sources[-1]), one_hot))
        n_codes.append(np.zeros_like(sources[-1]) if one_hot else counts)
    return np.hstack(sources), np.hstack(is_one_hot), np.hstack(n_codes)


def make_numeric_preparation(columns: ColumnMetadata, **options: Any) -> Preparation:
    """Return a preparation to float64 with no NaN: standardised, or one-hot.

    ``options`` are further fields of ``Preparation``. ``apply_asinh`` applies ``3
    asinh(x / 3)`` to the standardised values. A sparse table gets neither that nor
    clipping.
    """
    return Preparation(columns, impute=True, scale=True, **options)


def make_native_preparation(columns: ColumnMetadata) -> Preparation:
    """Return a preparation to one float column each, with text as ordinal codes.

    Missing values and unseen categories become NaN.
    """
    return Preparation(columns, codes=True)
