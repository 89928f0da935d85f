"""Options are parsed literally, and an invalid or unused one is a one-line error."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from hybjax.cli.arguments import FIELDS, format_list_option, quote_arguments

TEXTS = st.text("añ 1_.,()[]{}'\"\\=:~/*", min_size=1, max_size=8)


def parse_override(argument):
    (override,) = OverridesParser.create().parse_overrides(quote_arguments([argument]))
    return override.value()


@given(TEXTS.map("x{}".format))
def test_a_path_or_a_name_reaches_hydra_as_typed(text):
    assert parse_override(f"data.path={text}") == text


@given(st.lists(TEXTS, min_size=1, max_size=3))
def test_a_suggested_option_can_be_pasted(names):
    command = f"printf %s {format_list_option('data.drop', names)}"
    shell_output = subprocess.run(
        command, shell=True, capture_output=True, check=True
    ).stdout
    assert parse_override(shell_output.decode()) == names


@pytest.mark.parametrize(
    ("target", "path", "output"),
    [("año", "s (1).csv", "2024_01"), ("true", "~/x.csv", "~/1e3")],
)
def test_values_are_taken_as_typed(
    run_command, input_table, read_result, monkeypatch, tmp_path, target, path, output
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    renamed = input_table.rename(columns={"y": target}).assign(
        **{"area (m2)": 1, "007": 2}
    )
    renamed.to_csv(path, index=False)
    run_command(
        *(f"data.path={path}", f"data.target={target}", f"output={output}"),
        *("data.drop=[area (m2),007]", "estimator=ridge", "explain=false"),
        "evaluation=holdout",
    )
    saved = read_result(Path(output).expanduser())
    assert (saved["target"], list(saved["columns"])) == (target, list("abcdef"))


@pytest.mark.parametrize(
    ("invalid_options", "message"),
    [
        ("data.target=why", "nearest columns"),
        ("estimator=forest", "random_forest_regressor"),
        ("estimator=svc", "not classes"),
        ("task=classification", "Ridge is for regression"),
        ("families=[trees]", "families is for estimator=auto"),
        ("estimator=auto space={alpha:[1]}", "estimator=kernel_ridge"),
        ("estimator=auto +estimator.alpha=1", "estimator=kernel_ridge"),
        ("estimator=auto families=[forest]", "forest"),
        ("+estimator.alfa=1", "alfa"),
        ("max_itr=3", "Did you mean max_iter"),
        ("+slack=0.2", "Did you mean method.slack"),
        ("n_features=2", "has no effect in a search. Set max_features"),
        ("max_iter=many", "max_iter"),
        ("+method.gama=1", "gama"),
        ("method.gamma=1", "has no method.gamma. Name the method"),
        ("scoring=rmse", "scoring"),
        ("data.positive=1", "two classes"),
        ("space={alpha:[-1]}", "alpha"),
        ("space={alpha:[", "Cannot read space"),
        ("test_size=25", "test_size"),
        ("evaluation=loo", "evaluation must be holdout or nested"),
        ("data.test_groups=known", "needs data.group and data.time"),
        ("fdr=10", "fdr"),
        ("decision_threshold=0.3", "decision_threshold is for estimator=auto"),
        ("estimator=auto decision_threshold=0.3", "two classes"),
        ("loss=poisson", "loss is for estimator=auto"),
        ("estimator=auto loss=huber", "loss must be"),
        ("estimator=auto tweedie_power=1.2", "is for loss=tweedie"),
        ("estimator=auto data.exposure=a", "needs loss=poisson"),
        ("estimator=auto task=survival", "needs data.event"),
        ("estimator=auto task=regression data.event=a", "is for task=survival"),
        ("cv=200", "200"),
        ("cv=many", "cv"),
        ("seed=x", "seed"),
        ("baseline_trials=-1", "baseline_trials"),
        ("force_features=[zz]", "zz"),
        ("feature_costs={a:high}", "feature_costs"),
        ("devices=99", "devices"),
        ("output=table.csv", "table.csv"),
        ("data.skip_rows=x", "skip_rows"),
        ("data.encoding=klingon", "klingon"),
    ],
)
def test_an_invalid_option_is_one_line_and_leaves_no_files(
    run_search, capsys, invalid_options, message
):
    with pytest.raises(SystemExit, match=message) as exit:
        run_search(*invalid_options.split())
    assert "\n" not in exit.value.code
    assert not capsys.readouterr().err
    assert os.listdir() == ["table.csv"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict=out max_features=7", "has no effect with predict=.*choose="),
        ("choose=out max_features=7", "Set n_features"),
        ("predict=nowhere", "result.json"),
        ("experiment=comparison", "experiment.data"),
    ],
)
def test_other_jobs_name_their_invalid_options(run_command, command, message):
    with pytest.raises(SystemExit, match=message):
        run_command(*command.split())
    assert not os.listdir()


@pytest.mark.parametrize("value", ["true", "1.0", "0"])
def test_an_experiment_count_must_be_a_positive_integer(run_command, value):
    with pytest.raises(SystemExit, match="n_shards must be a whole number"):
        run_command("experiment=fbeta_quick", f"experiment.n_shards={value}")


def test_a_constant_target_is_rejected(run_search, input_table):
    input_table.assign(y=1.5).to_csv("table.csv", index=False)
    with pytest.raises(SystemExit, match="'y' is the same in every row"):
        run_search()


def test_lightgbm_that_cannot_load_says_what_to_install(run_search, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(SystemExit, match="libgomp1"):
        run_search("estimator=lightgbm")


def test_a_traceback_can_be_requested(run_search, monkeypatch):
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(ValueError, match="nearest columns"):
        run_search("data.target=why")


def test_help_and_the_manual_explain_every_option(run_command):
    printed = run_command("--help")
    manual = (Path(__file__).parents[2] / "docs" / "command.md").read_text()
    for name, field in FIELDS.items():
        explained = f"{name} {field.metadata['help']}"
        assert explained in " ".join(printed.split())
        assert f"`{name}" in manual


@pytest.mark.parametrize("argument", ["--help", "--version", "max_itr=3"])
def test_help_and_a_mistyped_option_load_no_library(argument):
    command = [sys.executable, "-X", "importtime", "-m", "hybjax", argument]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "hybjax.cli.options" in imports
    assert not any(f" {name}\n" in imports for name in ("numpy", "jax", "hydra"))


def test_the_process_state_is_restored(run_search):
    before = dict(os.environ), list(sys.argv), os.getcwd()
    run_search()
    assert (dict(os.environ), sys.argv, os.getcwd()) == before
