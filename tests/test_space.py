import numpy as np
import pytest
from scipy import stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hybjax import ParsimonySearchCV
from hybjax.models.spaces import make_space
from hybjax.space import Space, decode_value_indices


def decode_positions(space, *coordinates):
    return space.decode_params(decode_value_indices(np.array(coordinates), space.sizes))


def test_a_coordinate_is_a_quantile_of_its_distribution():
    space = Space({"a": stats.loguniform(1e-5, 1e5), "b": stats.norm(3, 2)})
    assert decode_positions(space, 0.7, 0.5) == pytest.approx(
        {"a": 100, "b": 3}, rel=0.01
    )
    assert decode_positions(space, 0, 0)["a"] == pytest.approx(1e-5, rel=0.01)
    assert np.isfinite(decode_positions(space, 1, 1)["b"])


def test_integers_and_choices_are_equally_likely_and_keep_their_types():
    space = Space({"a": stats.randint(2, 6), "b": [None, "x", (1, 2), 0.5]})
    drawn = [
        decode_positions(space, coordinate, coordinate)
        for coordinate in (0.1, 0.3, 0.6, 1.0)
    ]
    assert drawn == [
        {"a": 2, "b": None},
        {"a": 3, "b": "x"},
        {"a": 4, "b": (1, 2)},
        {"a": 5, "b": 0.5},
    ]
    assert type(drawn[0]["a"]) is int


def test_a_list_of_dicts_uses_one_at_a_time():
    space = Space([{"a": [1, 2]}, {"b": [3, 4]}])
    assert [decode_positions(space, 0.9, 0.1, branch) for branch in (0, 1)] == [
        {"a": 2},
        {"b": 3},
    ]
    canonical = space.canonicalize_indices(np.array([[1, 0, 0], [1, 1, 0]]))
    assert (canonical[0] == canonical[1]).all()


def test_built_in_spaces_follow_the_estimator():
    def list_names(estimator):
        return [
            dimension.name for dimension in make_space(estimator, None, 100).dimensions
        ]

    assert list_names(KernelRidge()) == ["alpha"]
    assert list_names(make_pipeline(StandardScaler(), KernelRidge(kernel="rbf"))) == [
        "kernelridge__alpha",
        "kernelridge__gamma",
    ]
    assert list_names(StandardScaler()) == []
    assert decode_positions(make_space(KNeighborsRegressor(), None, 7), 1, 1) == {
        "n_neighbors": 7,
        "p": 3,
    }


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"alpha": []}, "non-empty"),
        ({"alpha": 3}, "list"),
        ({"alfa": [1]}, "alfa"),
        ("x", "dict"),
    ],
)
def test_a_bad_space_is_named(space, message):
    with pytest.raises(ValueError, match=message):
        make_space(KernelRidge(), space, 100)


@pytest.mark.parametrize("backend", ["jax", "sklearn"])
def test_a_built_in_space_follows_the_scale_of_the_weights(table, backend):
    search = ParsimonySearchCV(Ridge(), max_iter=2, backend=backend, random_state=0)
    expected = search.fit(*table).predict(table[0])
    search.fit(*table, sample_weight=np.full(96, 1e-9))
    assert search.predict(table[0]) == pytest.approx(expected)
