"""One id for each lesion site, across all of a patient's visits."""

from collections.abc import Mapping, Sequence

from tumetry.core.changes import Response


def assign_tracks(lesion_ids: Mapping[str, Sequence[int]], responses: Sequence[Response]) -> dict[str, dict[int, int]]:
    """Track ids by time point and lesion id. `lesion_ids` holds the counted lesions, with visits in order.

    A lesion takes the id of what it was at the previous visit, or else at baseline, so one that vanishes and returns
    keeps its id. Parts of a split share theirs, and a merged lesion takes the lowest. A later visit changes no id.
    """
    order, used = list(lesion_ids), 0
    tracks: dict[str, dict[int, int]] = {}
    for timepoint, ids in lesion_ids.items():
        inherited: dict[int, int] = {}
        for response in sorted(
            (r for r in responses if r.followup == timepoint), key=lambda r: order.index(r.baseline)
        ):
            for match in response.matches:
                if known := [tracks[response.baseline][f.lesion_id] for f in match.before if f.lesion_id]:
                    inherited |= {lesion.lesion_id: min(known) for lesion in match.after}
        tracks[timepoint] = {}
        for lesion_id in ids:
            used += lesion_id not in inherited
            tracks[timepoint][lesion_id] = inherited.get(lesion_id, used)
    return tracks
