"""Which lesion of one scan is which of the next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from tumetry.core.changes import Fate, Match
from tumetry.core.lesions import Lesion, PetAnalysis
from tumetry.response.align import Alignment

LookAt = Callable[[PetAnalysis, np.ndarray, Lesion], Lesion | None]
"""Measures what a scan shows at the points where the other scan has this lesion. None for background."""

_REACH_MM = 16.0
_INSIDE_MM = 4.5
_EDGE_MM = 5.0
_ALREADY_THERE = 0.65
_SURE = 0.8


@dataclass(frozen=True, eq=False)
class _Side:
    """One scan's counted lesions, with positions in the later scan's coordinates."""

    lesions: tuple[Lesion, ...]
    centres: np.ndarray
    clouds: list[np.ndarray]

    @classmethod
    def of(cls, analysis: PetAnalysis, move: Callable[[np.ndarray], np.ndarray]) -> "_Side":
        lesions = analysis.lesions.counted
        outlines = [analysis.outlines[lesion.lesion_id] for lesion in lesions]
        clouds = [move(analysis.study.suv.grid.positions_mm(v[:: len(v) // 20_000 + 1])) for v in outlines]
        return cls(tuple(lesions), np.array([cloud.mean(axis=0) for cloud in clouds]).reshape(-1, 3), clouds)

    @property
    def radii(self) -> np.ndarray:
        return np.array([lesion.diameter_mm / 2 for lesion in self.lesions])

    def shifted(self, shifts: np.ndarray) -> "_Side":
        return _Side(self.lesions, self.centres + shifts, [c + s for c, s in zip(self.clouds, shifts, strict=True)])


def match_lesions(earlier: PetAnalysis, later: PetAnalysis, alignment: Alignment, look_at: LookAt) -> tuple[Match, ...]:
    before, after = _Side.of(earlier, alignment.forward), _Side.of(later, lambda points: points)
    before = before.shifted(_leftover_shift(before, after, _pair(before, after)))
    pairs = _pair(before, after)
    links = [*pairs, *_swallowed(before, after, pairs)]
    links += [(i, j) for j, i in _swallowed(after, before, [(j, i) for i, j in links])]
    stated = _stated(earlier, later)
    links = [(i, j) for i, j in links if j not in stated] + [(i, j) for j, own in stated.items() for i in own]
    # A lesion that is still alone is looked for in the other scan. It may lead to a lesion there, or to faint uptake.
    sites_before = {
        j: alignment.backward(after.clouds[j]) for j in set(range(len(after.lesions))) - {j for _, j in links}
    }
    remnants = {
        i: look_at(later, before.clouds[i], before.lesions[i])
        for i in set(range(len(before.lesions))) - {i for i, _ in links}
    }
    ruled_out = [after.lesions[j] for j in stated]
    remnants = {i: None if found in ruled_out else found for i, found in remnants.items()}
    precursors = {j: look_at(earlier, site, after.lesions[j]) for j, site in sites_before.items() if j not in stated}
    links += [(i, after.lesions.index(found)) for i, found in remnants.items() if found and found.lesion_id]
    links += [(before.lesions.index(found), j) for j, found in precursors.items() if found and found.lesion_id]

    count = len(before.lesions)
    nodes = count + len(after.lesions)
    ends = np.array(links, int).reshape(-1, 2)
    sites = (
        connected_components(coo_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1] + count)), (nodes, nodes)), False)[
            1
        ]
        if nodes
        else np.empty(0)
    )
    matches: list[Match] = []
    for site in np.unique(sites):
        old, new = np.flatnonzero(sites[:count] == site), np.flatnonzero(sites[count:] == site)
        if len(old) and len(new):
            fate: Fate = "persisting" if len(old) == len(new) else "split" if len(new) > len(old) else "merged"
            matches.append(Match(fate, tuple(before.lesions[i] for i in old), tuple(after.lesions[j] for j in new)))
        elif len(old):
            _add(matches, _gone(before.lesions[old[0]], before.centres[old[0]], later, remnants[int(old[0])]))
        elif new[0] in stated:
            matches.append(Match("new", (), (after.lesions[new[0]],)))
        else:
            lesion = after.lesions[new[0]]
            _add(
                matches,
                _appeared(lesion, sites_before[int(new[0])].mean(axis=0), earlier, later, precursors[int(new[0])]),
            )
    return tuple(matches)


def _stated(earlier: PetAnalysis, later: PetAnalysis) -> dict[int, list[int]]:
    """A reader's matches, by place among the counted lesions. One whose partners are all gone is void."""
    told = later.measurements.links.get(earlier.study.scan_id, {})
    stated: dict[int, list[int]] = {}
    for j, lesion in enumerate(later.lesions.counted):
        if (voxels := told.get(lesion.lesion_id)) is not None:
            outlines = (earlier.outlines[other.lesion_id] for other in earlier.lesions.counted)
            partners = [i for i, outline in enumerate(outlines) if np.isin(voxels, outline).any()]
            stated |= {j: partners} if partners or not voxels else {}
    return stated


def _add(matches: list[Match], match: Match) -> None:
    """Two lesions that lead to the same faint uptake share it, so that it counts once."""
    for number, other in enumerate(matches):
        if match.after and match.after == other.after:
            matches[number] = Match("merged", other.before + match.before, other.after)
            return
        if match.before and match.before == other.before:
            matches[number] = Match("split", other.before, other.after + match.after)
            return
    matches.append(match)


def _pair(before: _Side, after: _Side) -> list[tuple[int, int]]:
    """How far the first pairs lie apart shows how good the alignment is, and so how far a partner can be."""
    pairs = _pair_within(before, after, _REACH_MM)
    if len(pairs) < 3:
        return pairs
    old, new = np.array(pairs).T
    usual_mm = np.median(np.linalg.norm(before.centres[old] - after.centres[new], axis=1))
    return _pair_within(before, after, np.clip(3 + 2 * usual_mm, 10, 26))


def _pair_within(before: _Side, after: _Side, reach_mm: float) -> list[tuple[int, int]]:
    """The one-to-one pairing that is nearest in place and in size. A larger lesion's centre may move further."""
    reach = reach_mm + 0.5 * np.maximum.outer(before.radii, after.radii)
    nearness = cdist(before.centres, after.centres) / reach
    unlike = np.abs(np.subtract.outer(np.log(before.radii), np.log(after.radii)))
    cost = np.where(nearness < 1, np.minimum(nearness + 0.5 * np.minimum(unlike, 1.5), 1.29), 1.3)
    return [(int(i), int(j)) for i, j in zip(*linear_sum_assignment(cost), strict=True) if nearness[i, j] < 1]


def _leftover_shift(before: _Side, after: _Side, pairs: list[tuple[int, int]]) -> np.ndarray:
    """Neighbouring lesions move together, so the pairs round a lesion show what the alignment missed there."""
    if not pairs:
        return np.zeros_like(before.centres)
    old, new = np.array(pairs).T
    weights = np.exp(-0.5 * (cdist(before.centres, before.centres[old]) / 60) ** 2) * np.minimum(
        1, 15 / before.radii[old]
    )
    weights /= 1 + ((before.radii[old] - after.radii[new]) / 10) ** 2  # a centre also moves as its lesion changes
    weights[old, np.arange(len(old))] = 0
    return weights @ (after.centres[new] - before.centres[old]) / (weights.sum(axis=1, keepdims=True) + 0.7)


def _swallowed(small: _Side, large: _Side, pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Unpaired lesions that lie in the body of a lesion of the other scan."""
    paired, partner = {own for own, _ in pairs}, {other: own for own, other in pairs}
    if not large.lesions or len(paired) == len(small.lesions):
        return []
    tree = KDTree(np.concatenate(large.clouds))
    owner = np.repeat(np.arange(len(large.clouds)), [len(cloud) for cloud in large.clouds])
    links = []
    for number in sorted(set(range(len(small.lesions))) - paired):
        distances, nearest = tree.query(small.clouds[number], distance_upper_bound=_INSIDE_MM)
        if (touching := np.isfinite(distances)).mean() >= 0.5:
            host = int(np.bincount(owner[nearest[touching]]).argmax())
            if host not in partner or _fits_both(small, number, partner[host], large.radii[host]):
                links.append((number, host))
    return links


def _fits_both(side: _Side, first: int, second: int, radius_mm: float) -> bool:
    """One lesion stands for two only if it is long enough to span them. If not, it is just a near neighbour."""
    return bool(
        2 * radius_mm
        > np.linalg.norm(side.centres[first] - side.centres[second]) + side.radii[[first, second]].sum() * 0.7
    )


def _gone(lesion: Lesion, site_mm: np.ndarray, later: PetAnalysis, remnant: Lesion | None) -> Match:
    if remnant and later.study.suv.grid.contains(site_mm):
        return Match("persisting", (lesion,), (remnant,))
    return Match("vanished" if later.study.suv.grid.contains(site_mm, _EDGE_MM) else "not covered", (lesion,), ())


def _appeared(
    lesion: Lesion, site_mm: np.ndarray, earlier: PetAnalysis, later: PetAnalysis, precursor: Lesion | None
) -> Match:
    if not earlier.study.suv.grid.contains(site_mm, _EDGE_MM):
        return Match("not covered", (), (lesion,))
    if precursor and precursor.suv_peak >= _ALREADY_THERE * lesion.suv_peak:
        return Match("persisting", (precursor,), (lesion,))
    # A new lesion means progression, so the detector alone may call one only when it is sure.
    liver = later.measurements.liver
    faint = liver is not None and lesion.suv_peak < liver.suv_mean
    doubtful = lesion.confidence is not None and (lesion.confidence < _SURE or faint)
    return Match("equivocal" if doubtful else "new", (), (lesion,))
