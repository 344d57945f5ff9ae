"""Each rule, on both sides of each boundary."""

import pytest

from tumetry.core.changes import Delta
from tumetry.response import criteria
from tumetry.response.quality import cohort_ratio_limit, quality_findings


def evidence(before, after, **more):
    return criteria.Evidence(*[Delta(before, after)] * 3, **more)


@pytest.mark.parametrize(
    ("before", "after", "more", "category"),
    [
        (10, 7, {}, "PMR"),
        (10, 7.01, {}, "SMD"),
        (2.4, 1.6, {}, "PMR"),
        (2.4, 1.61, {}, "SMD"),
        (10, 13, {}, "PMD"),
        (10, 12.99, {}, "SMD"),
        (2.4, 3.2, {}, "PMD"),
        (2.4, 3.19, {}, "SMD"),
        (10, 5, {"progressing_lesions": 1}, "SMD"),
        (10, 1, {"like_blood_pool": True}, "CMR"),
        (10, 1, {"like_blood_pool": True, "new_lesions": 1}, "PMD"),
        (10, 10, {"percist_tlg_g": Delta(100, 175.1)}, "PMD"),
        (10, 10, {"percist_tlg_g": Delta(100, 175)}, "SMD"),
        (10, 9.99, {"percist_tlg_g": Delta(100, 300)}, "SMD"),
        (3.01, 1, {"measurable_above_sul": 3}, "PMR"),
        (3, 1, {"measurable_above_sul": 3}, None),
        (None, None, {"had_disease": False, "like_blood_pool": True}, None),
        (None, 5, {"had_disease": False, "new_lesions": 1}, "PMD"),
    ],
)
def test_percist(before, after, more, category):
    assert criteria.percist(evidence(before, after, **more)).category == category


@pytest.mark.parametrize(
    ("after", "more", "category"),
    [
        (8.5, {"cycles": 1}, "PMR"),
        (8.51, {"cycles": 1}, "SMD"),
        (7.5, {"cycles": 2}, "SMD"),
        (7.49, {"cycles": 2}, "PMR"),
        (8, {}, None),
        (7.49, {}, "PMR"),
        (8.51, {}, "SMD"),
        (12.5, {}, "SMD"),
        (12.51, {}, "PMD"),
        (10, {"grown_diameter_mm": Delta(50, 60)}, "SMD"),
        (10, {"grown_diameter_mm": Delta(50, 60.1)}, "PMD"),
        (1, {"like_surroundings": True}, "CMR"),
        (1, {"new_lesions": 1}, "PMD"),
    ],
)
def test_eortc(after, more, category):
    assert criteria.eortc(evidence(10, after, **more)).category == category


@pytest.mark.parametrize(
    ("after", "more", "category"),
    [
        (3, {"deauville": 3}, "CMR"),
        (3, {"deauville": 4}, "PMR"),
        (3, {"deauville": 3, "avid_marrow": True}, "PMR"),
        (3, {"deauville": 3, "new_lesions": 1}, "PMD"),
        (7.49, {"deauville": 5}, "PMR"),
        (7.5, {"deauville": 5}, "SMD"),
        (12.5, {"deauville": 5}, "SMD"),
        (12.51, {"deauville": 5}, "PMD"),
        (3, {}, None),
    ],
)
def test_lugano(after, more, category):
    assert criteria.lugano(evidence(10, after, **more)).category == category


@pytest.mark.parametrize(("after", "category"), [(3.4, "unfavourable"), (3.39, "favourable")])
def test_the_fall_in_suv_max(after, category):
    assert criteria.delta_suv_max(evidence(10, after)).category == category


def test_the_rule_gives_its_numbers():
    assert "10.00 to 7.00 (-30.0%)" in criteria.percist(evidence(10, 7)).rule


def test_the_mtv_ratio_check():
    assert not quality_findings(True, 7.11, 7.11, one_tumour=True)
    assert [f.code for f in quality_findings(False, 7.12, 7.11, one_tumour=True)] == [
        "quadrant_changed",
        "mtv_ratio_high",
    ]
    assert cohort_ratio_limit([0.1, None, 0.3]) == pytest.approx(5)
