"""Run the manual's examples, and check its links and its parameter reference.

Blocks marked `python` or `bash` are run. Those marked `sh` need more than a checkout.
"""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import hybjax
from hybjax.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ESTIMATOR_NAMES = [
    "ParsimoniousClassifier",
    "ParsimoniousRegressor",
    "GuidedSearchCV",
    "ParsimonySearchCV",
    "ConsensusSearchCV",
]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# One command with no shell expansion. It runs in this process, which has the imports.
SIMPLE_COMMAND = re.compile(r"hybjax( [\w./,=]+| '[^'\n]*')+\n")


def list_examples(page):
    """Return the language and the source of each runnable block, in page order."""
    blocks = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[0] in ("python", "bash")]


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of ``page``."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def list_parameters(estimator_name):
    return set(inspect.signature(getattr(hybjax, estimator_name)).parameters)


def list_documented_parameters():
    """Return the names in the first column of the reference's parameter tables."""
    prose = read_prose(ROOT / "docs" / "parameters.md")
    tables = re.findall(r"^\| Parameter \|.*\n((?:\|.*\n)+)", prose, re.MULTILINE)
    first_cells = [row.split("|")[1] for table in tables for row in table.splitlines()]
    return set(re.findall(r"`(\w+)`", " ".join(first_cells)))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, source in list_examples(page):
        if language == "python":
            exec(source, namespace)
        elif SIMPLE_COMMAND.fullmatch(source):
            main(shlex.split(source)[1:])
        else:
            subprocess.run(
                f'set -e; PATH="{Path(sys.executable).parent}:$PATH"\n{source}',
                shell=True,
                check=True,
            )


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_link_targets_exist(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


@pytest.mark.parametrize("estimator_name", ESTIMATOR_NAMES)
def test_every_parameter_is_in_the_reference(estimator_name):
    assert list_parameters(estimator_name) <= list_documented_parameters()


def test_every_parameter_in_the_reference_exists():
    parameters = set().union(*map(list_parameters, ESTIMATOR_NAMES))
    assert list_documented_parameters() <= parameters
