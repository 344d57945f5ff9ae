"""When the tracer was injected, and the time that a series' values refer to."""

import math
from dataclasses import dataclass

from tumetry.core.acquisition import DAY_S, Moment, PetHeader, SliceHeader, is_ge
from tumetry.core.errors import InputError

_LONGEST_CLOCK_REPAIR_HALF_LIFE_S = 41_400
_MOST_HALF_LIVES = 8
_GIVE_UPTAKE = "Add an uptake_min column to the manifest, or pass --uptake-min."
_GIVE_INJECTION = "Add an injection_time or uptake_min column to the manifest, or pass --uptake-min."


@dataclass(frozen=True)
class ScanStart:
    moment: Moment
    source: str
    doubtful: bool = False


def mean_count_delay_s(duration_s: float | None, half_life_s: float) -> float:
    """How long after a frame starts the activity equals its mean over the frame."""
    if not duration_s or duration_s <= 0:
        raise InputError("the PET series has no frame duration (0018,1242).", "Export it again with its timing tags.")
    decay = math.log(2) / half_life_s
    return math.log(decay * duration_s / -math.expm1(-decay * duration_s)) / decay


def first_slice(header: PetHeader) -> tuple[SliceHeader, Moment] | None:
    timed = [(s, s.acquired) for s in header.first_frame or header.slices if s.acquired]
    return min(timed, key=lambda t: (_apart_s(t[1], timed[0][1]), t[0].frame_reference_s or 0)) if timed else None


def _apart_s(later: Moment, earlier: Moment) -> float:
    """Between two times of one scan, by the clock alone: some scanners keep the date past midnight."""
    return Moment(None, later.clock_s).since_s(earlier)


def scan_start(header: PetHeader, half_life_s: float) -> ScanStart:
    """The time that START decay correction refers to. It is one time for the whole series."""
    first = first_slice(header)
    if stated := header.stated_reference:
        public = first[1] if first else header.series_time
        if public and public.day:  # anonymisers shift the public dates and leave the private one
            stated = public.plus(_apart_s(stated, public))
        return ScanStart(stated, "the scanner's decay-correction time")
    if not first:
        raise InputError("the PET series has no acquisition time (0008,0032).", _GIVE_UPTAKE)
    plane, acquired = first
    if header.series_time and abs(offset_s := _apart_s(header.series_time, acquired)) <= 2:
        return ScanStart(
            (acquired if acquired.day else Moment(header.series_time.day, acquired.clock_s)).plus(offset_s),
            "series time",
        )
    if plane.frame_reference_s is None or plane.frame_reference_s < 0:
        raise InputError(
            "the series time differs from the acquisition time, and there is no frame reference time (0054,1300).",
            _GIVE_UPTAKE,
        )
    start = acquired.plus(-plane.frame_reference_s)
    if plane.frame_reference_s and not is_ge(header.manufacturer):
        start = start.plus(mean_count_delay_s(plane.duration_s, half_life_s))
    # Two independent clocks that agree need no second look, as when the first beds were cropped away.
    confirmed = header.series_time is not None and abs(_apart_s(header.series_time, start)) <= 30
    return ScanStart(start, "acquisition time less frame reference time", doubtful=not confirmed)


def slice_offsets_s(header: PetHeader, half_life_s: float) -> tuple[Moment, list[float]]:
    """For a series without decay correction: its start, and how long after that each slice's values hold."""
    moments = []
    for plane in header.slices:
        if plane.reference:
            moments.append(plane.reference)
        elif plane.acquired:
            moments.append(plane.acquired.plus(mean_count_delay_s(plane.duration_s, half_life_s)))
        else:
            raise InputError("a slice has no acquisition time (0008,0032).", "Export the series again with its times.")
    first = first_slice(header)
    start = first[1] if first else min(moments, key=lambda moment: _apart_s(moment, moments[0]))
    return start, [_apart_s(moment, start) for moment in moments]


def header_injection(header: PetHeader) -> Moment | None:
    """Exactly midnight is what anonymisers write in place of a time."""
    return next((m for m in (header.injection_datetime, header.injection_time) if m and m.clock_s > 0), None)


def uptake_s(injection: Moment | None, start: Moment, half_life_s: float) -> float:
    if injection is None:
        raise InputError("the PET series has no injection time (0018,1072), or it is zero.", _GIVE_INJECTION)
    if injection.day and start.day and -3600 <= start.since_s(injection) <= 2 * half_life_s:
        return start.since_s(injection)
    if half_life_s >= _LONGEST_CLOCK_REPAIR_HALF_LIFE_S:
        raise InputError(
            "the injection date is missing or implausible, and this isotope lives too long to go by the clock alone.",
            _GIVE_UPTAKE,
        )
    elapsed_s = start.clock_s - injection.clock_s
    if elapsed_s < -3600:
        elapsed_s += DAY_S
    if elapsed_s > _MOST_HALF_LIVES * half_life_s:
        raise InputError(
            f"the injection time ({injection.clock()}) is after the scan or long before it ({start.clock()}).",
            _GIVE_INJECTION,
        )
    return elapsed_s
