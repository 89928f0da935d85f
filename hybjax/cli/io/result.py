"""The output files of a search. docs/formats.md describes them."""

import hashlib
import json
import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from hybjax.cli.io.output_directory import get_current_path
from hybjax.cli.options import HOLDOUT, CommandOptions, DataOptions

Result = dict[str, Any]

FORMAT = 3
RESULT, MODEL, REPORT = "result.json", "model.joblib", "report.html"
HISTORY, COLUMNS = "history.csv", "columns.csv"
FILES = (RESULT, MODEL, REPORT, HISTORY, COLUMNS)
CHECKPOINT, PREDICTIONS = "checkpoint.npz", "predictions.csv"
EVALUATION = "evaluation.json"
UNFINISHED = ("interrupted", "time_limit")

_KNOWN_FORMATS = range(1, FORMAT + 1)
_INFINITIES = {"inf": float("inf"), "-inf": float("-inf")}


def _restore_infinities(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_infinities(item) for item in value]
    return _INFINITIES.get(value, value)


def get_saved_options(result: Result) -> CommandOptions:
    """Return the options that produced ``result``."""
    config = result["config"]
    return CommandOptions(**config | {"data": DataOptions(**config["data"])})


def _migrate_format_1(result: Result) -> Result:
    """Return ``result`` with the keys that format 2 added, as far as it implies."""
    data = get_saved_options(result).data
    roles = {data.target, data.group, data.weight} - {None}
    column_count = len(result["columns"]) + len(roles) + len(data.drop)
    return result | {
        "header": [f"x{index}" for index in range(column_count)],
        "date_formats": {},
        "model_sha256": None,
        "positive": None,
        "task": None,  # the estimator, which was always named, decides
    }


def _migrate_format_2(result: Result) -> Result:
    """Return ``result`` with the keys that format 3 added, for one hold-out split."""
    # A result without these keys read NA tokens as missing and points as decimal.
    parsing = {"literal_tokens": {}, "has_decimal_points": True}
    return (
        parsing
        | result
        | {
            "config": result["config"] | {"evaluation": HOLDOUT},
            "evaluation": HOLDOUT,
            "held_out_scoring": result["scoring"],
            "folds": None,
            "distributions": None,
            "platform": None,
        }
    )


def _parse_result(text: bytes) -> Result:
    result = json.loads(text)
    if result["format"] not in _KNOWN_FORMATS:
        return result
    for search in [result, *(result.get("folds") or [])]:
        for record in filter(None, [search, *search["front"], search["all_features"]]):
            record["params"] = _restore_infinities(record["params"])
    result["config"]["estimator"] = _restore_infinities(result["config"]["estimator"])
    for migrate in (_migrate_format_1, _migrate_format_2)[result["format"] - 1 :]:
        result = migrate(result)
    return result


def read_result(directory: Path) -> Result:
    """Return the ``result.json`` of ``directory``, migrated to the current format."""
    path = get_current_path(directory, RESULT)
    if not path.is_file():
        raise ValueError(
            f"There is no {RESULT} in {directory}: it is not a search's output."
        )
    try:
        result = _parse_result(path.read_bytes())
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is not a result of hybjax, or is corrupt.") from None
    if result["format"] not in _KNOWN_FORMATS:
        raise ValueError(
            f"{path} has format {result['format']}: it needs a newer hybjax."
        )
    return result


def sort_by_importance(result: Result) -> list[dict[str, Any]]:
    """Return the explanation rows of the features of ``result``, by importance."""
    by_column = {row["column"]: row for row in result["explanation"] or []}
    rows = [by_column.get(name, {"column": name}) for name in result["features"]]
    return sorted(rows, key=lambda row: -(row.get("loss_increase") or 0))


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at ``path``."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _format_refit_hint(directory: Path) -> str:
    command = shlex.join(["hybjax", f"choose={directory}", "output=OTHER"])
    return f"refit it with no new search: {command}"


def load_model(directory: Path, result: Result) -> Any:
    """Load the model in ``directory``, after checking it against ``result``."""
    import joblib
    import sklearn

    saved = result["versions"]["scikit-learn"]
    if saved != sklearn.__version__:
        raise ValueError(
            f"The model was saved by scikit-learn {saved}, and this is "
            f"{sklearn.__version__}. Install that version, or "
            f"{_format_refit_hint(directory)}"
        )
    path = get_current_path(directory, MODEL)
    corruption_error = ValueError(
        f"{directory / MODEL} is missing, corrupt or from another result. "
        f"Restore it, or {_format_refit_hint(directory)}"
    )
    if not path.is_file() or result["model_sha256"] not in (None, compute_sha256(path)):
        raise corruption_error
    try:
        return joblib.load(path)
    except (ImportError, OSError) as error:  # such as LightGBM without OpenMP
        raise ValueError(f"Cannot load {directory / MODEL} here: {error}") from None
    except Exception:  # format 1 has no digest, and a bad pickle can raise anything
        raise corruption_error from None


def inherit_data_options(
    data: DataOptions,
    result: Result,
    names: Collection[str],
    explicit_options: Collection[str],
) -> DataOptions:
    """Return ``data`` with the values in ``result`` of the fields in ``names``.

    Fields that are in ``explicit_options`` keep their values, and the two lists of NA
    tokens are concatenated.
    """
    saved = get_saved_options(result).data
    inherited_values = {
        name: getattr(saved, name)
        for name in names
        if f"data.{name}" not in explicit_options
    }
    if "data.decimal" in explicit_options:  # the saved thousands separator may conflict
        inherited_values.pop("thousands", None)
    if "data.thousands" in explicit_options and data.thousands in ("comma", ","):
        inherited_values.pop("decimal", None)
    inherited_values["missing"] = [*saved.missing, *data.missing]
    return replace(data, **inherited_values)


def check_overwrite(
    directory: Path, names: Collection[str], options: CommandOptions
) -> None:
    """Raise if one of the files ``names`` exists in ``directory``.

    ``options.overwrite`` allows that, unless the file is ``options.data.path``.
    """
    source = Path(options.data.path or "").expanduser()
    for path in (directory / name for name in names):
        if not path.exists():
            continue
        if source.exists() and path.samefile(source):
            raise ValueError(
                f"{path} is the data, and would be lost. Set another output."
            )
        if not options.overwrite:
            raise ValueError(
                f"{path} exists. Set another output, or overwrite=true to replace it."
            )
