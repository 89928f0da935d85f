from matplotlib.figure import Figure
from sklearn.linear_model import Ridge

from hybjax import GuidedSearchCV
from hybjax.plots import plot_convergence, plot_front, plot_stability


def test_the_plots_draw_a_search_on_the_requested_axes(table):
    search, (first, second) = (
        GuidedSearchCV(Ridge(), random_state=0).fit(*table),
        Figure().subplots(2),
    )
    assert plot_front(search.front_, first) is first
    assert first.collections[0].get_offsets().tolist() == [[3, search.best_score_]]
    assert (
        plot_convergence(search.history_, second).lines[0].get_ydata().tolist()
        == search.history_["best_score"].tolist()
    )
    bars = plot_stability(search.stability_, kept=["f"], top=3)
    assert [label.get_text() for label in bars.get_yticklabels()] == ["f", "a", "b"]
