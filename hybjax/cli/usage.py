"""The text of ``hybjax --help``, generated from the options' metadata."""

import textwrap
from importlib.resources import files

from hybjax.cli.arguments import FIELDS, GROUPS

_PROLOG = """\
hybjax finds the fewest columns that predict as well as all of them.

  hybjax data.path=FILE data.target=COLUMN output=DIR    search, and write a report
  hybjax predict=DIR data.path=NEW_FILE output=OTHER     predict on new rows
  hybjax evaluate=DIR data.path=NEW_FILE output=OTHER    score on new labelled rows
  hybjax choose=DIR n_features=K output=OTHER            refit a model of another size
  hybjax                                                 try it on example data

Options are name=value. Quote one that contains spaces or brackets:
'data.drop=[id,area (m2)]'."""
_EPILOG = """\
Change a model's or a method's setting as in method.slack=0.05, or add one as in
estimator=ridge +estimator.fit_intercept=false. --cfg job shows them all, --multirun
runs a job for each of seed=1,2,3, and --hydra-help lists the other flags."""
_HEADINGS = {  # by the first option of each section
    "data.path": "Data",
    "data.sep": "File format",
    "output": "Job",
    "estimator": "Model",
    "force_features": "Feature constraints",
    "evaluation": "Evaluation",
    "time_limit": "Execution",
}
_WIDTH, _INDENT = 88, 22


def _list_choices(group: str) -> list[str]:
    paths = (files("hybjax.conf") / group).iterdir()
    return sorted(path.name[:-5] for path in paths if path.name.endswith(".yaml"))


def format_usage() -> str:
    """Return the help text, with one entry for each option."""
    lines = [_PROLOG]
    for name, field in FIELDS.items():
        if name in _HEADINGS:
            lines.append(f"\n{_HEADINGS[name]}")
        text = field.metadata["help"]
        if name in GROUPS:
            text += f": {', '.join(_list_choices(name))}"
        elif field.default is not None:
            text += f" (default: {str(field.default).lower()})"
        label = f"  {name}".ljust(_INDENT)
        lines += textwrap.wrap(
            text, _WIDTH, initial_indent=label, subsequent_indent=" " * _INDENT
        )
    return "\n".join([*lines, "", _EPILOG])
