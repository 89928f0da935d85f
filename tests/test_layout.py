import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import hybjax

PACKAGE = Path(hybjax.__file__).parent
LAYERS = [  # each imports only those before it
    *(
        "shared_context",
        "warning_filters",
        "validation",
        "storage",
        "keys",
        "checkpoint",
        "space",
    ),
    *("metrics", "data", "targets", "plots", "swarm", "models", "evaluation"),
    *("explain", "problem", "families", "search", "estimators", "studies", "cli"),
]


def get_module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


@pytest.fixture(scope="module")
def imports():
    """Each module's imports from the package, with those that only typing needs."""
    paths = set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*__.py"))
    graph = {get_module_name(path): set() for path in paths}
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hybjax."):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                modules = {name if name in graph else node.module for name in names}
                graph[get_module_name(path)] |= modules
    return graph


def test_imports_point_one_way(imports):
    for module, imported in imports.items():
        allowed = LAYERS[: LAYERS.index(module.split(".")[1]) + 1]
        assert {name.split(".")[1] for name in imported} <= set(allowed), module


def test_there_is_no_import_cycle(imports):
    assert set(TopologicalSorter(imports).static_order()) == set(imports)


TASK_BRANCH = re.compile(
    r"(classes|:= [\w.]*classes\)) is (not )?None|is_classifier\(|is_regressor\("
    r"|\b(if|if not) classifier(:| else)"
    r"|\b(if|not|or) [\w.]*n_classes(:| else| or|$)|n_classes or ",
    re.MULTILINE,
)
# Scorers are validated below targets/, so the factories of their outputs are there too.
MAY_BRANCH_ON_THE_TASK = ("targets/", "metrics/outputs.py")


def test_only_targets_branch_on_the_task():
    for path in PACKAGE.rglob("*.py"):
        if not path.relative_to(PACKAGE).as_posix().startswith(MAY_BRANCH_ON_THE_TASK):
            assert not TASK_BRANCH.search(path.read_text()), path


def test_no_directory_holds_more_than_a_dozen_modules():
    for directory in {path.parent for path in PACKAGE.rglob("*.py")}:
        assert len(list(directory.glob("[!_]*.py"))) <= 12, directory


def test_workers_do_not_import_jax_and_importing_changes_no_setting():
    code = (
        "import sys, hybjax.evaluation.fallback.fitting;"
        "assert 'jax' not in sys.modules;"
        "from hybjax import *; import jax; assert not jax.config.jax_enable_x64"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
