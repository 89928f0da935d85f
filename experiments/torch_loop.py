"""The GPU baseline: batched cross-validation in PyTorch, to the same accuracy."""

import torch

BATCH_BYTES = 2**33


def _iter_kernel_ridge_scores(X, y, masks, params, splits):
    alpha, gamma = (
        X.new_tensor([p[name] for p in params])[:, None, None]
        for name in ("alpha", "gamma")
    )
    selected = X * masks[:, None]
    norms = selected.square().sum(2, keepdim=True)
    kernel = (
        torch.baddbmm(norms + norms.mT, selected, selected.mT, alpha=-2)
        .clamp_(min=0)
        .mul_(-gamma)
        .exp_()
    )
    for train, test in splits:
        columns = kernel[:, :, train]
        system = columns[:, train]
        system.diagonal(dim1=1, dim2=2).add_(alpha[:, 0])
        dual = torch.cholesky_solve(
            y[train, None].expand(len(masks), -1, 1), torch.linalg.cholesky_ex(system).L
        )
        yield -((columns[:, test] @ dual)[..., 0] - y[test]).square().mean(1).sqrt()


def _iter_logistic_scores(X, y, masks, params, splits):
    """Yield each fold's scores, by Newton's method from the previous fold's fit."""
    order = masks.int().argsort(dim=1, descending=True, stable=True)[
        :, : masks.sum(1).max()
    ]
    selected = X.T[order] * masks.gather(1, order)[..., None]
    design = torch.cat([selected, torch.ones_like(selected[:, :1])], 1).mT
    penalty = X.new_tensor([p["alpha"] for p in params])[:, None].repeat(
        1, design.shape[2]
    )
    penalty[:, -1] = 0
    weights = torch.zeros_like(penalty)
    for train, test in splits:
        rows = design[:, train]
        for _ in range(100):
            probability = (rows @ weights[..., None]).sigmoid()
            gradient = (
                rows.mT @ (probability - y[train, None])
                + (penalty * weights)[..., None]
            )
            hessian = (
                rows.mT @ (rows * (probability * (1 - probability)))
                + penalty.diag_embed()
            )
            step = torch.cholesky_solve(gradient, torch.linalg.cholesky_ex(hessian).L)
            size = (rows @ step).square().mean((1, 2)).sqrt()
            weights = weights - step[..., 0] / size.clamp(min=1)[:, None]
            if size.max() < 1e-2:  # convergence is quadratic: the error is under 1e-4
                break
        logits = (design[:, test] @ weights[..., None])[..., 0]
        yield -torch.nn.functional.softplus(logits * (1 - 2 * y[test])).mean(1)


def scorer(X, y, splits, has_classes):
    """Return a function like ``score_candidates``, with the data on the device."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    X, y = (
        torch.as_tensor(values, dtype=torch.float64, device=device) for values in (X, y)
    )
    splits = [
        [torch.as_tensor(rows, device=device) for rows in split] for split in splits
    ]
    size = max(
        BATCH_BYTES // (32 * len(X) * (X.shape[1] if has_classes else len(X))), 1
    )

    def score(masks, params):
        masks = torch.as_tensor(masks, device=device)
        solve = _iter_logistic_scores if has_classes else _iter_kernel_ridge_scores
        batches = [
            solve(X, y, masks[i : i + size], params[i : i + size], splits)
            for i in range(0, len(masks), size)
        ]
        return (
            torch.cat([torch.stack(list(batch), 1) for batch in batches]).cpu().numpy()
        )

    return score
