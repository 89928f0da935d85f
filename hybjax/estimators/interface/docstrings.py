"""The parameters and attributes that all searches share, documented once."""

import inspect
import re
import textwrap
from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

# A name, its type, and what it means. Each class supplies its own defaults.
PARAMETERS = {
    "estimator": (
        "estimator",
        "Any scikit-learn regressor, classifier or ``Pipeline``.",
    ),
    "param_distributions": (
        "dict or list of dicts",
        "Lists and ``scipy.stats`` distributions by parameter name. None takes the "
        "estimator's built-in space, and ``{}`` searches the columns alone.",
    ),
    "method": (
        "str or Method",
        'The swarm: "hyb", "pso", "ga", "adaptive", or a method\'s settings such as '
        "``Hyb(gamma=0.3)``.",
    ),
    "scoring": (
        "str or callable",
        "One scikit-learn scorer. None searches by RMSE, by log loss or, without "
        "probabilities, by balanced accuracy, and leaves ``score`` as R² or accuracy.",
    ),
    "cv": (
        "int, splitter or list of splits",
        "An integer shuffles with the seed, stratifies classes and keeps ``groups`` "
        "apart. A splitter or a list of splits is used as it is.",
    ),
    "n_particles": ("int", "The size of the swarm."),
    "max_iter": ("int", "The maximum number of swarm iterations."),
    "patience": (
        "int or None",
        "The swarm stops after this many iterations with no gain; with None, never.",
    ),
    "tolerance": (
        "float or None",
        "Scores this close are equal, and the simpler model ranks first. It is on a "
        "standardised target, so the target's units do not change a search. With "
        "None, a swarm takes 0.001, or less for a rare class, and a guided search "
        "chooses its size by ``slack`` alone.",
    ),
    "slack": (
        "float",
        "The fraction of the best loss that may be given up for fewer columns. At "
        "most twice this fraction of the gain over the no-skill model is given up.",
    ),
    "ensemble": (
        "bool",
        "Whether to average the families on the chosen columns, unless the linear "
        "model alone is within ``slack``. ``ensemble_weights_`` has the weights.",
    ),
    "preset": (
        '{"default", "best"}',
        '"best" takes several times as long, for a lower loss: it adds networks to '
        "the ensemble, more folds, tuned trees and a swarm that refines the subset.",
    ),
    "backend": (
        '{"auto", "jax", "sklearn"}',
        'What scores the candidates. "auto" takes JAX wherever it solves the same '
        "problem as scikit-learn.",
    ),
    "preprocess": (
        '"auto" or bool',
        "Whether to encode text, impute and scale where the model needs it. "
        '"auto" does so unless the estimator is a ``Pipeline``, or holds a '
        "``ColumnTransformer``.",
    ),
    "complexity": (
        "callable",
        "``f(fitted_model) -> float``, to break ties between equally large subsets. "
        "None takes the papers' measure for the estimator.",
    ),
    "force_features": (
        "list",
        "Columns, by label or index, that are in every candidate.",
    ),
    "feature_groups": (
        "list of lists",
        "Columns that are selected together. A group counts as all of its columns.",
    ),
    "max_features": ("int", "The maximum number of input columns in a model."),
    "min_features": ("int", "The minimum number of input columns in a model."),
    "feature_costs": (
        "dict",
        "What each column costs, as ``{column: cost}``; one that is not listed costs "
        "1. The search then looks for the cheapest good subset, not the smallest.",
    ),
    "max_cost": ("float", "The maximum total cost of a model's columns."),
    "time_limit": (
        "float",
        "Seconds after which the search stops with the best so far. The fits under "
        "way finish, and the refit follows.",
    ),
    "checkpoint": (
        "str or path",
        "A file of the scores so far. A search that was stopped or killed resumes "
        "from it to the result of an uninterrupted one.",
    ),
    "callbacks": (
        "callable or list of callables",
        "Called after each iteration with its row of ``history_`` as a dict. A true "
        "result stops the search.",
    ),
    "n_jobs": (
        "int",
        "The maximum worker count. None means every core on the JAX back end, and "
        "joblib's default on scikit-learn's.",
    ),
    "devices": (
        "int or list of int",
        "How many of the host's GPUs to shard the work over, or which. None takes all.",
    ),
    "random_state": (
        "int or RandomState",
        "Seeds the search, and an estimator whose own ``random_state`` is None.",
    ),
    "verbose": ("int", "1 shows a progress bar."),
}

ATTRIBUTES = {
    "support_": ("ndarray of bool, shape (n_features_in_,)", "The columns kept."),
    "ranking_": (
        "ndarray of int, shape (n_features_in_,)",
        "1 for each kept column, then 2, 3 and so on from the best of the dropped.",
    ),
    "best_params_": ("dict", "The hyperparameters, by the model's own names."),
    "best_score_": (
        "float",
        "The chosen model's score by ``scoring_``, in the target's units.",
    ),
    "best_estimator_": (
        "Pipeline",
        "The chosen model, fitted on all rows. It takes the full ``X``, and loads "
        "without hybjax or JAX.",
    ),
    "front_": (
        "DataFrame",
        "The best model of each size, or of each cost under ``feature_costs``: "
        "``n_features``, ``score``, ``features``, ``params``, ``cost``, ``chosen``.",
    ),
    "cv_results_": (
        "dict of arrays",
        "The candidates that were compared, laid out as ``GridSearchCV`` does: "
        "``params``, ``param_<name>``, ``split<k>_test_score``, ``mean_test_score``, "
        "``std_test_score`` and ``rank_test_score``, with ``n_features``, "
        "``features`` and ``cost``.",
    ),
    "best_index_": ("int", "The chosen model's index in ``cv_results_``."),
    "stability_": (
        "Series",
        "How consistently each column was selected, from 0 to 1. Its name says what "
        "is counted.",
    ),
    "history_": (
        "DataFrame",
        "A row for each iteration: its ``stage``, and the ``best_score`` and "
        "``n_features`` so far. Swarms add ``top_score``, ``mean_score``, "
        "``mean_features``, ``diversity`` and ``state_changes``.",
    ),
    "n_iter_": ("int", "The number of iterations."),
    "stop_reason_": (
        "str",
        '"max_iter", "patience", "finished", "time_limit", "callback" or '
        '"interrupted".',
    ),
    "scoring_": ("str or callable", "The scorer that ranked the candidates."),
    "backend_": ("str", 'What scored the candidates: "jax", "sklearn" or "mixed".'),
    "backend_reason_": ("str or None", "Why that was not JAX alone."),
    "platform_": ("dict", 'Where each family\'s fits ran: "cpu" or "gpu".'),
    "classes_": ("ndarray", "A classifier's labels."),
    "n_features_in_": ("int", "The number of input columns."),
    "feature_names_in_": ("ndarray of str", "Their names, where all of them are text."),
}

_WIDTH = 80  # with the indentation that help() adds, a line is then within 88


def _format_entries(shared: Mapping[str, tuple[str, str]], class_text: str) -> str:
    """Return NumPy-style entries, except those that ``class_text`` already has."""
    lines = []
    for name, (type_name, meaning) in shared.items():
        if not re.search(rf"^{name} : ", class_text, re.MULTILINE):
            lines.append(f"{name} : {type_name}")
            lines.append(textwrap.indent(textwrap.fill(meaning, _WIDTH - 4), "    "))
    return "\n".join(lines)


def _get_parameter_docs(search: Any) -> dict[str, tuple[str, str]]:
    defaults = {field.name: field.default for field in fields(search)}
    parameters = {}
    for name, (type_name, meaning) in PARAMETERS.items():
        if name not in defaults:
            continue
        default = "" if defaults[name] is MISSING else f", default={defaults[name]!r}"
        parameters[name] = type_name + default, meaning
    return parameters


def fill_docstring[Class: type](search: Class) -> Class:
    """Fill in the lines ``{parameters}`` and ``{attributes}`` of a docstring."""
    text = inspect.cleandoc(search.__doc__ or "")
    parameters = _format_entries(_get_parameter_docs(search), text)
    attributes = _format_entries(ATTRIBUTES, text)
    text = text.replace("{parameters}", parameters)
    search.__doc__ = text.replace("{attributes}", attributes)
    return search
