"""Every option and example in ``--help`` and the manual has its documented effect."""

import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import is_classifier

from hybjax import __version__
from hybjax.cli.arguments import FIELDS
from hybjax.cli.io import dataset
from hybjax.cli.jobs import search as search_job
from hybjax.cli.jobs.plan import get_requested_task, make_plan
from hybjax.metrics import with_positive

CONFIG_DIRECTORY = Path(__file__).parents[2] / "conf"
TABLE = ("data.path=table.csv", "data.target=y")


@pytest.fixture
def build_plan(run_command, input_table, monkeypatch):
    """Run the command up to the point where the search would be fitted."""
    jobs = []
    monkeypatch.setattr(search_job, "run_job", jobs.append)

    def compose_and_load(*arguments):
        run_command(*arguments)
        options = jobs[-1].options
        return make_plan(
            options, dataset.load_dataset(options.data, get_requested_task(options))
        )

    return compose_and_load


def list_choices(group):
    return sorted(path.stem for path in (CONFIG_DIRECTORY / group).glob("*.yaml"))


SEARCH_PARAMETERS = [
    ("method.slack=0.05", "slack", 0.05),
    ("+method.slack=0.05", "slack", 0.05),
    ("method=guided method.slack=0.05", "slack", 0.05),
    ("estimator=ridge method.slack=0.05", "slack", 0.05),
    ("method=hyb method.gamma=0.25", "method.gamma", 0.25),
    ("method=hyb", "estimator.kernel", "rbf"),
    (
        "estimator=ridge +estimator.fit_intercept=false",
        "estimator.fit_intercept",
        False,
    ),
    (
        "estimator=ridge estimator._target_=sklearn.linear_model.HuberRegressor",
        "estimator.__class__.__name__",
        "HuberRegressor",
    ),
    (
        "estimator=ridge space={alpha:[0.1,1,10]}",
        "param_distributions",
        {"alpha": [0.1, 1, 10]},
    ),
    ("families=[linear,trees]", "families", ["linear", "trees"]),
    ("ensemble=false", "ensemble", False),
    ("preset=best", "preset", "best"),
    ("scoring=r2", "scoring", "r2"),
    ("force_features=[a,-1]", "force_features", ["a", "f"]),
    ("feature_groups=[[a,b],[c,d]]", "feature_groups", [["a", "b"], ["c", "d"]]),
    ("min_features=2", "min_features", 2),
    ("max_features=3", "max_features", 3),
    ("feature_costs={a:5,b:0.5}", "feature_costs", {"a": 5, "b": 0.5}),
    ("max_cost=2.5", "max_cost", 2.5),
    ("cv=4", "cv", 4),
    ("time_series=true cv=4", "cv.n_splits", 4),
    ("data.time=a", "cv.__class__.__name__", "TimeSeriesSplit"),
    ("seed=7", "random_state", 7),
    ("time_limit=9.5", "time_limit", 9.5),
    ("n_jobs=1", "n_jobs", 1),
    ("devices=1", "devices", 1),
    ("estimator=ridge backend=sklearn", "backend", "sklearn"),
    ("estimator=ridge preprocess=false", "preprocess", False),
    ("method=pso n_particles=4", "n_particles", 4),
    ("method=pso max_iter=4", "max_iter", 4),
    ("method=pso patience=4", "patience", 4),
    ("tolerance=0.01", "tolerance", 0.01),
]


@pytest.mark.parametrize(("arguments", "parameter", "expected"), SEARCH_PARAMETERS)
def test_an_option_reaches_the_search(build_plan, arguments, parameter, expected):
    search = build_plan(*TABLE, *arguments.split()).make_selection_search()
    assert attrgetter(parameter)(search) == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("0.2", {"probability": 0.2, "pos_label": "fraud"}),
        ("{min_recall:0.8}", {"min_recall": 0.8, "pos_label": "fraud"}),
        ("f1", with_positive("f1", "fraud")),
        ("balanced_accuracy", "balanced_accuracy"),
    ],
)
def test_a_threshold_is_of_the_positive_class(
    build_plan, input_table, setting, expected
):
    input_table.assign(y=["fraud", "ok"] * 48).to_csv("table.csv", index=False)
    plan = build_plan(*TABLE, "data.positive=fraud", f"decision_threshold={setting}")
    assert plan.make_selection_search().decision_threshold == expected


def test_the_default_slack_is_that_of_the_estimator(build_plan):
    search = build_plan(*TABLE).make_selection_search()
    assert search.slack == type(search)().slack


def test_a_space_may_hold_a_distribution(build_plan):
    space = "space={alpha:{_target_:scipy.stats.loguniform,a:0.01,b:10}}"
    search = build_plan(*TABLE, "estimator=ridge", space).make_selection_search()
    assert search.param_distributions["alpha"].support() == pytest.approx((0.01, 10))


@pytest.mark.parametrize("name", sorted({*list_choices("estimator")} - {"auto"}))
def test_each_named_estimator_fits_its_task(build_plan, name):
    has_classes = name.endswith("classifier") or name in ("svc", "logistic_regression")
    plan = build_plan(
        f"data={'iris' if has_classes else 'diabetes'}", f"estimator={name}"
    )
    assert is_classifier(plan.estimator) == has_classes
    assert name.replace("_", "").replace("lightgbm", "lgbm") in (
        type(plan.estimator).__name__.lower()
    )


@pytest.mark.parametrize("option", ["data=", "data.example="])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("diabetes", (442, 10)),
        ("breast_cancer", (569, 30)),
        ("wine", (178, 13)),
        ("iris", (150, 4)),
        ("digits", (1797, 64)),
    ],
)
def test_each_example_data_set_loads(build_plan, option, name, shape):
    assert build_plan(option + name).data.X.shape == shape


def test_test_size_and_baseline_trials(build_plan):
    plan = build_plan(*TABLE, "estimator=ridge", "test_size=0.5", "baseline_trials=7")
    assert (len(plan.test.y), plan.make_baseline_search().n_trials) == (48, 7)


def test_a_sheet_and_a_date_format_are_taken_as_typed(build_plan, input_table):
    days = np.resize(["01/02/2024", "03/02/2024"], 96)
    input_table.assign(day=days).to_excel("t.xlsx", sheet_name="2024_01", index=False)
    options = ("data.sheet=2024_01", "data.date_format=%d/%m/%Y")
    plan = build_plan("data.path=t.xlsx", "data.target=y", *options)
    assert set(plan.data.X["day"].dt.month) == {2}


@pytest.mark.parametrize(("progress", "verbose"), [("true", 1), ("false", 0)])
def test_progress_is_shown_on_a_terminal(build_plan, monkeypatch, progress, verbose):
    plan = build_plan(*TABLE, f"progress={progress}")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert plan.make_selection_search().verbose == verbose


@pytest.mark.parametrize("enabled", [True, False])
def test_an_unfinished_search_has_a_checkpoint_unless_disabled(run_search, enabled):
    options = ("method=pso", "n_particles=4", "time_limit=1e-9", "baseline_trials=0")
    saved = run_search(*options, f"checkpoint={str(enabled).lower()}")
    assert saved["stop_reason"] == "time_limit"
    assert Path("out/checkpoint.npz").exists() == enabled


def test_the_flags_in_the_help_text(run_command, capsys):
    assert run_command("--version") == f"hybjax {__version__}\n"
    assert "slack: 0.05" in run_command("method.slack=0.05", "--cfg", "job")
    with pytest.raises(SystemExit, match="0"):
        run_command("--hydra-help")
    assert "--multirun" in capsys.readouterr().out


def test_every_option_is_passed_to_the_command_in_a_test():
    paths = Path(__file__).parent.glob("test_*.py")
    source = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    passed = set(
        re.findall(r'[" ]([a-z_.]+)=', " ".join(re.findall(r'"[^"\n]*"', source)))
    )
    assert set(FIELDS) <= passed
