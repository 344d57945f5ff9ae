"""Doubt as data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

Severity = Literal["info", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    """Something a reader should know. A warning sets the study to `review`; an error means that it failed."""

    code: str
    severity: Severity
    message: str
    remedy: str = ""


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda f: ("error", "warning", "info").index(f.severity)))


def status_of(findings: Iterable[Finding]) -> str:
    severities = {finding.severity for finding in findings}
    return "failed" if "error" in severities else "review" if "warning" in severities else "ok"


class Judged:
    """An analysis of any modality, whose measurements carry findings."""

    measurements: Any

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.measurements.findings

    @property
    def status(self) -> str:
        return status_of(self.findings)
