"""Which of a study's MR series make up its DCE exam."""

from collections import defaultdict
from collections.abc import Sequence

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.io.dicom.series import Series
from tumetry.workflows.choose_series import is_named


def dce_candidates(study: Sequence[Series]) -> list[list[Series]]:
    """Original series that repeat one sequence, in time order. The exam with most phases comes first."""
    groups = defaultdict(list)
    for series in study:
        if series.modality == "MR" and not series.problem:
            groups[series.original, series.sequence].append(series)
    exams = [sorted(group, key=lambda s: (s.series_clock_s, s.number.zfill(9), s.uid)) for group in groups.values()]
    # Derived series are maps and subtractions, unless an anonymiser has marked everything as derived.
    exams = [exam for exam in exams if exam[0].original] or [exam for exam in exams if len(exam) == 1]
    return sorted(
        (exam for exam in exams if phase_count(exam) > 1),
        key=lambda exam: (-phase_count(exam), -exam[0].slice_count, exam[0].uid),
    )


def phase_count(exam: Sequence[Series]) -> int:
    return sum(series.frame_count for series in exam)


def choose_dce(study: Sequence[Series], wanted: str) -> tuple[tuple[Series, ...], list[Finding]]:
    exams = [exam for exam in dce_candidates(study) if not wanted or any(is_named(series, wanted) for series in exam)]
    if not exams:
        named = f' named "{wanted}"' if wanted else ""
        raise InputError(
            f"a phase is missing: there is no MR series{named} that repeats over time.",
            "Export all phases of the exam.",
            study[0].example,
        )
    labels = ", ".join(series.label for series in exams[0])
    findings = [Finding("mri_chosen", "info", f"Used {labels}, with {phase_count(exams[0])} phases.")]
    if any(phase_count(exam) > 2 for exam in exams[1:]):
        findings.append(
            Finding(
                "several_reconstructions",
                "warning",
                "Of several dynamic exams, the one with most phases was used.",
                "Choose with --series.",
            )
        )
    return tuple(exams[0]), findings
