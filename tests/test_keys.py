"""Stored keys, which no rename may change."""

from dataclasses import dataclass, fields

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import hybjax
from hybjax.keys import (
    describe_value,
    get_stored_attributes,
    get_stored_name,
    stored_as,
)
from hybjax.metrics import with_positive
from hybjax.space import Hyperparameter
from hybjax.studies.comparison import DataSet, Protocol
from hybjax.swarm import METHODS, Adaptive, Ga, Hyb, Limits, Pso, Swarm
from hybjax.validation import check_number

DECLARED = [
    Hyperparameter("alpha", [1], False),
    DataSet(np.zeros((1, 1)), np.zeros(1), False),
    Protocol(Ridge(), None, None),
    with_positive("f1", "fraud"),
    Swarm(Hyb(), n_features=1),
    *(method_class() for method_class in METHODS.values()),
]
MUTATION = "[feat_mut_thres,0.1],[feat_thres,0.9]"
INERTIA = "[inertia_end,0.4],[inertia_start,0.9]"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            Hyb(),
            f"Hyb[[acceleration,1.19314718],{MUTATION},[gamma,0.5],{INERTIA},"
            "[not_muted,3],[pcrossover,None],[pmutation,0.1]]",
        ),
        (
            Pso(),
            f"Pso[[acceleration,1.19314718],{MUTATION},{INERTIA},"
            "[not_muted,3],[original,False],[pmutation,0.1]]",
        ),
        (Ga(), f"Ga[[elitism,0.2],{MUTATION},[pcrossover,0.8],[pmutation,0.1]]"),
        (
            Swarm(Adaptive(), n_features=3),
            "Swarm[[blended,[]],[limits,None],[max_iter,250],[method,Adaptive[]],"
            "[min_gain,1e-09],[n_features,3],[n_particles,15],[patience,35],"
            "[tolerance,0.001]]",
        ),
        (  # a tuple is described by the order of its fields, and by no name
            Limits([1], [True], max_features=4, min_features=2, costs=[3], max_cost=5),
            "[[1],[True],4,2,[3],5,None]",
        ),
        (
            Hyperparameter("alpha", [1], False),
            "Gene[[branch,0],[name,alpha],[numeric,False],[values,[1]]]",
        ),
    ],
    ids=["Hyb", "Pso", "Ga", "Swarm", "Limits", "Hyperparameter"],
)
def test_descriptions_are_those_in_released_files(value, expected):
    assert describe_value(value) == expected


def test_a_renamed_class_and_attribute_keep_their_description():
    @stored_as("Gene", "name", "values", "branch", numeric="is_numeric")
    @dataclass
    class Hyperparameter:
        name: str
        values: list
        is_numeric: bool
        branch: int = 0

    expected = "Gene[[branch,0],[name,alpha],[numeric,False],[values,[1]]]"
    assert describe_value(Hyperparameter("alpha", [1], False)) == expected


@pytest.mark.parametrize("value", DECLARED, ids=lambda value: type(value).__name__)
def test_every_field_of_a_stored_class_is_declared(value):
    declared = get_stored_attributes(type(value)).values()
    assert set(declared) == {field.name for field in fields(value)}


def test_a_subclass_of_a_search_is_another_search():
    class UserSearch(hybjax.GuidedSearchCV):
        pass

    assert get_stored_name(hybjax.GuidedSearchCV) == "GuidedSearchCV"
    assert get_stored_name(UserSearch) == "UserSearch"


@pytest.mark.parametrize("value", [-0.1, 1, np.nan, "0.5", None])
def test_a_number_outside_its_interval_is_named(value):
    check_number("slack", 0, 0, 1)
    with pytest.raises(ValueError, match=r"slack must be a number in \[0, 1\), not "):
        check_number("slack", value, 0, 1)
