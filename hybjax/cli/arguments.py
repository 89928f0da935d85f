"""Validation of the command line, and its quoting for Hydra's override grammar."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import Field, fields
from difflib import get_close_matches
from functools import reduce

from hybjax.cli.options import (
    CHOOSE,
    EVALUATE,
    EXPERIMENT,
    PREDICT,
    SEARCH,
    CommandOptions,
    DataOptions,
)

FIELDS: dict[str, Field] = {
    **{f"data.{field.name}": field for field in fields(DataOptions)},
    **{field.name: field for field in fields(CommandOptions) if field.name != "data"},
}
GROUPS = ("data", "estimator", "method", "experiment")
# Any key may follow these prefixes: Hydra or the search validates it.
_OPEN_PREFIXES = (
    "estimator",
    "method",
    "experiment",
    "space",
    "feature_costs",
    "decision_threshold",
    "hydra",
)

# The option to suggest for a Python parameter's name, or for a wrong prefix.
_ALIASES = {
    "random_state": "seed",
    "param_distributions": "space",
    "sample_weight": "data.weight",
    "groups": "data.group",
    "pos_label": "data.positive",
    "alpha": "+estimator.alpha, or space",
    **{name: f"method.{name}" for name in ("slack", "gamma", "n_runs", "n_trials")},
    **{name: f"method.{name}" for name in ("pmutation", "pcrossover", "threshold")},
    **{field.name: f"data.{field.name}" for field in fields(DataOptions)},
    **{f"data.{field.name}": field.name for field in fields(CommandOptions)},
}
_REMEDIES = {
    (SEARCH, "n_features"): "Set max_features and min_features, or add choose=DIR.",
    (SEARCH, "cost"): "Set max_cost, or add choose=DIR.",
    (PREDICT, "max_features"): "For another size, run choose=DIR n_features=K first.",
    (PREDICT, "n_features"): "For another size, run choose=DIR n_features=K first.",
    (PREDICT, "data.target"): "To copy a column to the predictions, set data.keep.",
    (EVALUATE, "scoring"): "The saved model is scored by the search's own scorer.",
    (CHOOSE, "max_features"): "Set n_features.",
    (CHOOSE, "max_cost"): "Set cost.",
    (EXPERIMENT, "data.path"): "Set experiment.data.",
    (EXPERIMENT, "method"): "Set experiment.methods.",
    (EXPERIMENT, "estimator"): "Set estimator@experiment.regressor, or .classifier.",
}

_OVERRIDE = re.compile(r"(?P<prefix>\+{0,2})(?P<key>[\w.]+)=(?P<value>.*)", re.DOTALL)
_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_ITEM = re.compile(rf"\s*(?P<quoted>{_QUOTED})?(?P<rest>(?:\$\{{.*?\}}|[^\[\],])*)")
_SWEEP = re.compile(r"(choice|range|glob|sort|shuffle)\(.*\)")


def _make_unknown_option_error(key: str) -> ValueError:
    matches = get_close_matches(key, [*FIELDS, *_ALIASES], n=1, cutoff=0.7)
    if not matches:
        return ValueError(f"There is no option {key}. hybjax --help lists them.")
    suggestion = matches[0] if matches[0] in FIELDS else _ALIASES[matches[0]]
    return ValueError(f"There is no option {key}. Did you mean {suggestion}?")


def _quote_text(text: str) -> str:
    """Return ``text`` in Hydra's quotes, where a backslash only escapes a quote."""
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + (m[2] and "\\'"), text)
    return f"'{escaped}'"


def format_list_option(name: str, values: Iterable[str]) -> str:
    """Return the override ``name=[values]``, quoted for Hydra and for a shell."""
    items = (
        each if re.fullmatch(r"\w+", each) else _quote_text(each) for each in values
    )
    return shlex.quote(f"{name}=[{','.join(items)}]")


def _quote_item(match: re.Match) -> str:
    quoted, rest = match["quoted"], match["rest"].strip()
    if not rest:
        return quoted or ""
    return _quote_text(quoted[1:-1] + rest if quoted else rest)


def _quote_value(value: str, quoting: str, multirun: bool) -> str:
    """Quote ``value``, so that Hydra does not convert strings such as 2024_01."""
    if value == "null" or re.fullmatch(_QUOTED, value):
        return value
    if multirun and _SWEEP.fullmatch(value):
        return value
    if quoting == "text" and not multirun:
        return _quote_text(value)
    if quoting == "names" and value.startswith("{") and value.endswith("}"):
        value = f"[{value[1:-1]}]"  # Hydra's keys cannot be quoted
    elif quoting == "names" and not value.startswith("[") and not multirun:
        value = f"[{value}]"
    return _ITEM.sub(_quote_item, value)


def quote_arguments(arguments: Sequence[str]) -> list[str]:
    """Return ``arguments`` with names and paths quoted. Raise on an unknown option."""
    multirun = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    quoted_arguments = []
    for argument in arguments:
        if match := _OVERRIDE.fullmatch(argument):
            prefix, key, value = match.groups()
            if key in FIELDS and FIELDS[key].metadata["quoting"]:
                quoting = FIELDS[key].metadata["quoting"]
                argument = f"{prefix}{key}={_quote_value(value, quoting, multirun)}"
            elif (
                key not in (*FIELDS, *GROUPS)
                and key.split(".")[0] not in _OPEN_PREFIXES
            ):
                raise _make_unknown_option_error(key)
        quoted_arguments.append(argument)
    return quoted_arguments


def _get_option_name(override: str) -> str:
    key = override.lstrip("+~").partition("=")[0]
    if "@" in key:
        key = key.partition("@")[2]
    return key if key in FIELDS else key.split(".")[0]


def find_explicit_options(
    overrides: Iterable[str], options: CommandOptions
) -> set[str]:
    """Return the names of the options that the user set.

    They are those in ``overrides``, and the ``data.`` fields of ``options`` that a
    config file changed from their defaults.
    """
    defaults = DataOptions()
    changed = {
        f"data.{field.name}"
        for field in fields(DataOptions)
        if getattr(options.data, field.name) != getattr(defaults, field.name)
    }
    return changed | set(map(_get_option_name, overrides))


def reject_unused_options(overrides: Iterable[str], options: CommandOptions) -> None:
    """Raise if ``overrides`` sets an option that ``options.job`` does not read."""
    job = options.job
    for name in map(_get_option_name, overrides):
        if name not in FIELDS or job in FIELDS[name].metadata["jobs"]:
            continue
        if reduce(getattr, name.split("."), options) is None:
            continue
        jobs: Collection[str] = FIELDS[name].metadata["jobs"]
        owner = "a search" if SEARCH in jobs else f"{next(iter(jobs))}="
        context = "in a search" if job == SEARCH else f"with {job}="
        remedy = _REMEDIES.get((job, name), f"It belongs to {owner}, so remove it.")
        raise ValueError(f"{name} has no effect {context}. {remedy}")
