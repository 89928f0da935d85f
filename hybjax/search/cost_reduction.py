"""The last step of a swarm under ``feature_costs``: an equal score at lower cost.

A swarm keeps the best candidate, however little it gains by a costly column.
"""

import numpy as np

from hybjax.data.constraints import Masks
from hybjax.explain.importance import find_substitutes
from hybjax.problem import Problem
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.front import FrontEntry, Mask, SpaceFront


def _list_cheaper_masks(problem: Problem, mask: Mask) -> Masks:
    """Return cheaper masks: ``mask`` less one group, or with a substitute for one."""
    features, group_index = problem.features, problem.features.group_index
    X, y, *_ = problem.rows
    target = problem.target.encode_values(y).reshape(len(y), -1)
    swaps = find_substitutes(X, target, features.support(mask), group_index >= 0)
    kept = np.flatnonzero(mask)
    removed = np.append(kept, group_index[list(swaps.values())])
    masks = np.tile(mask, (len(removed), 1))
    masks[np.arange(len(removed)), removed] = False
    masks[np.arange(len(kept), len(removed)), group_index[list(swaps)]] = True
    return masks[features.allows(masks) & (features.cost(masks) < features.cost(mask))]


def reduce_cost(
    evaluator: Evaluator,
    front: SpaceFront,
    start: FrontEntry,
    min_score: float,
) -> FrontEntry:
    """Return the cheapest subset reachable from ``start`` with ``min_score``.

    The hyperparameters stay those of ``start``. Every trial is added to ``front``.
    """
    assert start.value_indices is not None
    problem, context, chosen = evaluator.problem, evaluator.context, start
    while not context.monitor.is_out_of_time and len(
        masks := _list_cheaper_masks(problem, chosen.mask)
    ):
        value_indices = np.tile(start.value_indices, (len(masks), 1))
        by_fold, complexity = evaluator.score_candidates(masks, value_indices)
        scores = by_fold.mean(1)
        front.add_batch(scores, complexity, masks, value_indices, by_fold)
        acceptable = np.flatnonzero(scores >= min_score)
        if not len(acceptable):
            break
        row = acceptable[problem.features.cost(masks[acceptable]).argmin()]
        chosen = front.make_entry_from_indices(
            scores[row], masks[row], value_indices[row], complexity[row], by_fold[row]
        )
    return chosen
