"""Losses on class scores of shape (batch, class, ...)."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional


def anatomy_loss(
    scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, lesion_weights: torch.Tensor
) -> torch.Tensor:
    """Cross-entropy plus soft Dice, and apart from them whether a voxel is of the last class, tumour.

    Voxels whose `weights` are 0 are skipped, which saves most of the work.
    """
    chosen = weights.flatten().nonzero()[:, 0]
    rows = scores.movedim(1, -1).reshape(-1, scores.shape[1]).index_select(0, chosen).float()
    truth, weight = labels.flatten()[chosen].long(), weights.flatten()[chosen]
    log_p = functional.log_softmax(rows, dim=1)
    log_p_true = log_p.gather(1, truth[:, None])[:, 0]
    cross_entropy = -(log_p_true * weight).sum() / weight.sum()
    overlap = rows.new_zeros(scores.shape[1]).index_add(0, truth, log_p_true.exp() * weight)
    size = rows.new_zeros(scores.shape[1]).index_add(0, truth, weight)
    dice = 2 * overlap / (weight @ log_p.exp() + size + 1)
    detection = _detection_losses(rows, truth) @ lesion_weights.flatten()[chosen]
    total = detection + cross_entropy + 0.5 * ((1 - dice) * (size > 0)).sum() / (size > 0).sum()
    return 0.05 * total  # clipping every step's gradient would weigh down the patches that hold many lesions


def close_up_loss(
    scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, log_odds: torch.Tensor
) -> torch.Tensor:
    """Whether a peak is tumour, and less so which organ it is. The scores are added to the first network's."""
    scores = scores.float() + log_odds
    organ = functional.cross_entropy(scores, labels, reduction="none")
    return (weights * (_detection_losses(scores, labels) + 0.3 * organ)).mean()


def _detection_losses(rows: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """For each row of scores, the cross-entropy of the last class, tumour, against all the others together."""
    log_odds, tumour = rows[:, -1] - rows[:, :-1].logsumexp(dim=1), truth == rows.shape[1] - 1
    return functional.binary_cross_entropy_with_logits(log_odds, tumour.float(), reduction="none")


def dice_cross_entropy(scores: torch.Tensor, labels: torch.Tensor, focus: float = 0.0) -> torch.Tensor:
    """Soft Dice plus cross-entropy. A `focus` of 2 makes that the focal loss."""
    log_p, truth = _by_class(scores, labels)
    p, log_p_true = log_p.exp(), (log_p * truth).sum(dim=0)
    dice = (2 * _sums(p * truth) + 1) / (_sums(p + truth) + 1)
    return 1 - dice[1:].mean() - ((1 - log_p_true.exp()) ** focus * log_p_true).mean()


def tversky_cross_entropy(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The breast paper's loss. A missed voxel weighs 0.7, and a false one 0.3."""
    log_p, truth = _by_class(scores, labels)
    found = _sums(log_p.exp() * truth)
    index = (found + 1) / (found + 0.7 * (_sums(truth) - found) + 0.3 * (_sums(log_p.exp()) - found) + 1)
    return 0.7 * ((1 - index[1:]).clamp(min=0) ** 1.5).mean() - 0.3 * (log_p * truth).sum(dim=0).mean()


def _sums(values: torch.Tensor) -> torch.Tensor:
    """Each patch alone, so that small tumours count, and as often all together, so that false ones elsewhere do."""
    alone = values.sum(dim=2)
    return torch.cat([alone, alone.sum(dim=1, keepdim=True).expand_as(alone)], dim=1)


def _by_class(scores: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """As (class, patch, voxel). Slices are pooled, since most have no lesion."""
    shape = (scores.shape[1], len(scores) if scores.shape[2] > 1 else 1, -1)
    log_p = functional.log_softmax(scores.movedim(1, 0).reshape(shape).float().contiguous(), dim=0)
    return log_p, (labels.reshape(shape[1:]) == torch.arange(len(log_p), device=labels.device)[:, None, None]).float()


LOSSES: dict[str, Callable[..., torch.Tensor]] = {
    "dice-ce": dice_cross_entropy,
    "dice-focal": partial(dice_cross_entropy, focus=2.0),
    "tversky-bce": tversky_cross_entropy,
}
