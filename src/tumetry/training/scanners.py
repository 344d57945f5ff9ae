"""Random scanners for a batch of true tracer maps, on the training device. Arrays are (patch, up, back, left)."""

import math
from collections.abc import Sequence

import torch

from tumetry.imaging.regions import FWHM_PER_SIGMA
from tumetry.training.loop import DEVICE


class Dice:
    """Random numbers that differ from patch to patch, and random images of the batch's shape."""

    def __init__(self, shape: Sequence[int], spacing_mm: float) -> None:
        self.count, self.sides, self.spacing_mm = shape[0], tuple(shape[1:]), spacing_mm
        self.lines_mm = [(torch.arange(n, device=DEVICE) - (n - 1) / 2) * spacing_mm for n in self.sides]
        self.z, self.y, self.x = self.lines_mm[0][:, None, None], self.lines_mm[1][:, None], self.lines_mm[2]

    def uniform(self, low: float, high: float) -> torch.Tensor:
        return torch.empty(self.count, 1, 1, 1, device=DEVICE).uniform_(low, high)

    def log_uniform(self, low: float, high: float) -> torch.Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def chance(self, probability: float) -> torch.Tensor:
        return self.uniform(0, 1) < probability

    def field(self, scale_mm: float) -> torch.Tensor:
        """Smooth noise with a standard deviation of 1."""
        bells = []
        for line, side in zip(self.lines_mm, self.sides, strict=True):
            count = int(side * self.spacing_mm / scale_mm) + 3
            knots = (torch.arange(count, device=DEVICE) - (count - 1) / 2) * scale_mm
            bells.append(torch.nn.functional.normalize(torch.exp(-(((line[:, None] - knots) / scale_mm) ** 2)), dim=1))
        return _along_axes(torch.randn(self.count, *(bell.shape[1] for bell in bells), device=DEVICE), bells)

    def blur(self, values: torch.Tensor, fwhm_mm: torch.Tensor, squash: float = 1.0) -> torch.Tensor:
        """The width along each axis differs by up to a factor of `squash`."""
        bells = []
        for line in self.lines_mm:
            # A Gaussian that is narrower than a voxel blurs too little when sampled, which the floor makes up for.
            sigma = (fwhm_mm * self.log_uniform(1 / squash, squash) / FWHM_PER_SIGMA).hypot(
                line[1] * 0.2 - line[0] * 0.2
            )
            bell = torch.exp(-0.5 * ((line[:, None] - line) / sigma) ** 2)
            bells.append(bell / bell.sum(dim=-1, keepdim=True))
        return _along_axes(values, bells)


def _along_axes(values: torch.Tensor, matrices: Sequence[torch.Tensor]) -> torch.Tensor:
    for matrix in matrices[::-1]:
        rows = values.flatten(1, 2) @ (matrix[:, 0] if matrix.ndim > 2 else matrix).mT
        values = rows.unflatten(1, values.shape[1:3]).movedim(-1, 1)
    return values.contiguous()


def scan(tracer: torch.Tensor, ends_mm: torch.Tensor, dice: Dice) -> tuple[torch.Tensor, torch.Tensor]:
    """The SUV that a scanner would show, and which voxels it covers. `ends_mm` is each scan's (bottom, top)."""
    fwhm_mm = dice.log_uniform(3, 10.5)
    sharp, soft = dice.blur(tracer, fwhm_mm, 1.25), dice.blur(tracer, fwhm_mm + 5, 1.3)
    # Towards the softer image is breathing, and away from it the ringing of resolution modelling.
    suv = sharp.lerp(soft, (dice.uniform(-0.5, 0.3) + dice.uniform(0, 0.35) * dice.field(110)).clamp(-0.6, 1))
    scatter = dice.blur(tracer, dice.uniform(35, 90)) * dice.uniform(-0.1, 0.12)
    suv = torch.maximum(suv + scatter, 0.3 * sharp)
    mismatch = (dice.field(45) - 1.6).clamp(min=0) * dice.uniform(0, 1.2)  # where the CT's attenuation did not fit
    suv = suv * torch.exp(dice.uniform(0, 0.13) * dice.field(130) - mismatch)

    bottom, top = ends_mm.T[..., None, None, None]
    from_end_mm = torch.minimum(dice.z - bottom, top - dice.z)
    suv = _noisy(suv, from_end_mm.clamp(min=0), fwhm_mm, dice)
    gain = torch.exp(torch.randn_like(fwhm_mm) * 0.25)
    seen = (from_end_mm >= 0) & _in_plane_view(dice)
    return (suv / 2) ** dice.uniform(0.88, 1.12) * (2 * gain) * seen, seen


def _noisy(suv: torch.Tensor, from_end_mm: torch.Tensor, fwhm_mm: torch.Tensor, dice: Dice) -> torch.Tensor:
    grain = dice.blur(torch.randn_like(suv), fwhm_mm * dice.uniform(0.5, 1.2), 1.5)
    grain = grain / grain.std(dim=(1, 2, 3), keepdim=True)
    beds = 1 + dice.uniform(0, 0.3) * torch.sin(dice.z / dice.uniform(15, 35) + dice.uniform(0, 7))
    ends = 1 + dice.uniform(0, 3) * torch.exp(-from_end_mm / dice.uniform(3, 12))
    level = dice.log_uniform(0.025, 0.3) * beds * ends * torch.exp(0.2 * dice.field(160))
    # Iterative reconstruction keeps values positive, which skews the noise towards hot specks.
    spread = (level * suv.clamp(min=0.2) ** -dice.uniform(0.25, 0.6)).clamp(max=0.9)
    planes = 1 + dice.uniform(0, 0.03) * torch.randn_like(from_end_mm)
    return suv * torch.exp(grain * spread - spread**2 / 2) * planes


def _in_plane_view(dice: Dice) -> torch.Tensor:
    """Usually a wide circle. Sometimes one that cuts the arms, or a crop round one region."""
    circle = dice.y**2 + dice.x**2 < dice.uniform(225, 420) ** 2
    rows, columns = ((line - dice.uniform(-90, 90)).abs() < dice.uniform(60, 200) for line in (dice.y, dice.x))
    return circle & (rows & columns | dice.chance(0.93))
