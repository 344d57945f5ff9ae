"""Losses on class scores of shape (batch, class, ...)."""

import torch
from torch.nn import functional


def weighted_dice_cross_entropy(scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Cross-entropy plus soft Dice. Voxels of weight 0 are skipped, which saves most of the work."""
    chosen = weights.flatten().nonzero()[:, 0]
    rows = scores.movedim(1, -1).reshape(-1, scores.shape[1]).index_select(0, chosen).float()
    truth, weight = labels.flatten()[chosen].long(), weights.flatten()[chosen]
    log_p = functional.log_softmax(rows, dim=1)
    log_p_true = log_p.gather(1, truth[:, None])[:, 0]
    cross_entropy = -(log_p_true * weight).sum() / weight.sum()
    overlap = rows.new_zeros(scores.shape[1]).index_add(0, truth, log_p_true.exp() * weight)
    size = rows.new_zeros(scores.shape[1]).index_add(0, truth, weight)
    dice = 2 * overlap / (weight @ log_p.exp() + size + 1)
    return cross_entropy + 0.5 * ((1 - dice) * (size > 0)).sum() / (size > 0).sum()
