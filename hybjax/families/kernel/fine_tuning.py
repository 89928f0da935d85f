"""Fine-tuning of the one kernel subset that is a finalist.

A trial's parameters are a change to its warm start: ``scale`` multiplies all length
scales, and ``learns_metric`` takes one more step of metric learning.
"""

from collections.abc import Generator

import numpy as np
from jaxtyping import Bool

from hybjax.families.kernel import metric_learning
from hybjax.families.kernel.folds import KernelFolds
from hybjax.families.kernel.table import NO_METRIC, KernelTask
from hybjax.families.messages import Proposal, State, Trial, Tuning
from hybjax.space import Params

SCALE_FACTOR, MAX_SCALE_STEPS = 1.6, 3  # of all length scales together
MAX_METRIC_STEPS = 4  # later ones gain under 1%


def make_tasks(
    folds: KernelFolds, state: State, max_landmarks: int | None = None
) -> list[KernelTask]:
    """Return each split's fit at the ARD weights, penalty and metric of ``state``."""
    has_metric = state.get("metric_steps", 0)
    return [
        folds.make_task(
            index,
            state["ard_weights"][index],
            state["alpha"][index],
            state[f"metric {index}"] if has_metric else NO_METRIC,
            max_landmarks=max_landmarks,
        )
        for index in range(len(folds.splits))
    ]


def move_to_subsets(
    folds: KernelFolds, state: State, is_active: Bool[np.ndarray, "slots features"]
) -> State:
    """Return ``state`` with ARD weights for other features, and without a metric."""
    weights = folds.transformed.move_ard_weights(state["ard_weights"], is_active)
    return {**state, "ard_weights": weights, "metric_steps": np.array(0)}


def _advance_metrics(folds: KernelFolds, state: State) -> State:
    """Take one step of metric learning, on each split's training rows."""
    count = int(state.get("metric_steps", 0))
    tasks = metric_learning.learn_metrics(
        folds.table, make_tasks(folds, state), range(count, count + 1)
    )
    metrics = {f"metric {index}": task.metric for index, task in enumerate(tasks)}
    return {**state, **metrics, "metric_steps": np.array(count + 1)}


def apply_params(folds: KernelFolds, state: State, params: Params) -> State:
    """Return ``state`` after the change that ``params`` describes."""
    if factor := params.get("scale"):
        # Between near rows, a Matérn 3/2 kernel's shape is the distance cubed.
        weights, alpha = state["ard_weights"] / factor**2, state["alpha"] / factor**3
        return {**state, "ard_weights": weights, "alpha": alpha}
    return _advance_metrics(folds, state) if params.get("learns_metric") else state


def fine_tune(best: Trial) -> Tuning:
    """Rescale the length scales, then learn a metric, while the score improves.

    The likelihood is nearly flat towards longer scales with weaker penalties, so its
    own steps stop before the optimum.
    """
    assert best.state is not None
    tried, max_active = [best], (best.state["ard_weights"] > 0).sum(1).max()

    def repeat_while_better(
        params: Params, count: int
    ) -> Generator[Proposal, list[Trial], None]:
        nonlocal best
        for _ in range(count):
            tried.extend((yield Proposal([params], warm_start=best.state)))
            gains = tried[-1].scores - best.scores
            if not gains.mean() > gains.std() / np.sqrt(len(gains)):  # within noise
                return
            best = tried[-1]

    yield from repeat_while_better({"scale": SCALE_FACTOR}, MAX_SCALE_STEPS)
    if best is tried[0]:
        yield from repeat_while_better({"scale": 1 / SCALE_FACTOR}, MAX_SCALE_STEPS)
    if 1 < max_active <= metric_learning.MAX_COLUMNS:
        yield from repeat_while_better({"learns_metric": True}, MAX_METRIC_STEPS)
    return [best, *(trial for trial in tried if -np.inf < trial.score < best.score)]
