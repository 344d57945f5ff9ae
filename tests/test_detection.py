from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from phantoms import body, codes, patient

import tumetry as tm
from tumetry.core.acquisition import Acquisition
from tumetry.core.edits import Draft, Edit
from tumetry.core.images import Image, LabelMap
from tumetry.core.organs import ORGAN_NAMES, Organ
from tumetry.core.settings import METHODS
from tumetry.core.studies import PetStudy
from tumetry.pet.anatomy import AVID_ORGANS
from tumetry.pet.editing import PetEditing
from tumetry.pet.tissue import fat_share
from tumetry.pet.whole_body_threshold import UreterZone
from tumetry.simulate.tissues import Tissue

LUNG, LIVER, THIGH, SMALL = (
    ((182, 215, 700), 36, 14),
    ((165, 205, 525), 26, 7),
    ((170, 190, 130), 30, 5),
    ((335, 225, 715), 12, 14),
)


def study_of(scan, **more):
    return PetStudy(scan.suv, scan.suv.grid, **more)


@pytest.fixture(scope="module")
def scan():
    return patient(LUNG, LIVER, THIGH, SMALL)


@pytest.fixture(scope="module")
def found(scan):
    return tm.analyze(study_of(scan))


def at(analysis, site, within_mm=12):
    near = [f for f in analysis.lesions if np.linalg.norm(f.position_mm - site) < within_mm]
    return near[0] if near else None


def test_lesions_are_found_measured_and_placed(scan, found):
    lesions = [at(found, site) for site, _, _ in (LUNG, LIVER, THIGH, SMALL)]
    assert set(lesions) == set(found.lesions.counted)
    assert [lesion.organ for lesion in lesions] == ["lung", "liver", "leg", "lung"]
    for number, lesion in enumerate(lesions[:2], 1):
        assert lesion.mtv_ml == pytest.approx((scan.lesions == number).sum() * scan.suv.grid.voxel_ml, rel=0.35)
    assert found.burden.dmax_mm == pytest.approx(np.linalg.norm(np.subtract(THIGH[0], SMALL[0])), abs=6)
    assert {"brain", "bladder"} <= {focus.reason for focus in found.lesions.excluded}


def test_references_lie_in_their_organs(scan, found):
    for reference, tissue in ((found.measurements.liver, Tissue.LIVER), (found.measurements.blood_pool, Tissue.AORTA)):
        assert body().values[tuple(np.rint(body().grid.to_index(reference.centre_mm)).astype(int))] == tissue
    assert found.measurements.liver.suv_mean == pytest.approx(
        np.median(scan.suv.values[body().values == Tissue.LIVER]), rel=0.08
    )
    assert np.linalg.norm(np.subtract(found.measurements.liver.centre_mm, LIVER[0])) > 28
    assert found.measurements.deauville == 5
    assert found.measurements.qpet == pytest.approx(found.burden.suv_peak / found.measurements.liver.suv_mean)


def test_every_method_is_reported_side_by_side_and_none_leaks(scan, found):
    study = study_of(scan)
    segmentation, drawn_ml = tm.segment(study), np.count_nonzero(scan.lesions) * scan.suv.grid.voxel_ml
    for method in METHODS:
        burden = tm.measure(study, segmentation, method=method).burden
        assert (burden.mtv_ml, burden.tlg_g) == pytest.approx(found.measurements.by_method[method])
        assert 0.5 * drawn_ml < burden.mtv_ml < 1.7 * drawn_ml, method


def test_threads_of_one_process_do_not_disturb_each_other(scan, found):
    studies = [study_of(scan), study_of(patient())] * 2
    with ThreadPoolExecutor(4) as pool:
        assert [analysis.burden.tlg_g for analysis in pool.map(tm.analyze, studies)] == [found.burden.tlg_g, 0] * 2


def test_no_lesion_is_mtv_0_and_ok():
    analysis = tm.analyze(study_of(patient()))
    assert (analysis.burden.mtv_ml, analysis.burden.suv_max, analysis.status, analysis.measurements.deauville) == (
        0,
        None,
        "ok",
        1,
    )
    quiet = patient().suv
    quiet.values[~np.isin(patient().organs, AVID_ORGANS) & (quiet.values > 3)] = 3
    assert tm.analyze(PetStudy(quiet, quiet.grid), preset="lymphoma-mtv").burden.mtv_ml == 0


def test_partial_coverage_works_and_says_what_was_not_seen(scan):
    grid = scan.suv.grid
    chest = scan.suv.crop(
        (
            slice(*np.rint(grid.to_index([(0, 0, 590), (0, 0, 830)])[:, 0]).astype(int)),
            slice(0, grid.shape[1]),
            slice(0, grid.shape[2]),
        )
    )
    analysis = tm.analyze(PetStudy(chest, chest.grid))
    assert at(analysis, LUNG[0]).status == "counted"
    message = next(f.message for f in analysis.findings if f.code == "organs_not_seen")
    assert "bladder" in message and "brain" in message and "heart" not in message


@pytest.mark.parametrize("factor", [0.4, 2.2, 1000])
def test_a_wrong_calibration_is_a_warning(scan, factor):
    analysis = tm.analyze(PetStudy(replace(scan.suv, values=scan.suv.values * factor), scan.suv.grid))
    assert {"liver_suv_out_of_range", "implausible_suv"} & {
        f.code for f in analysis.findings if f.severity == "warning"
    }


@pytest.mark.parametrize(("factor", "air_suv", "warned"), [(1, 0.06, False), (0.02, 0, True)])
def test_a_body_that_is_too_cold_is_a_warning_and_scatter_in_the_air_is_not(scan, factor, air_suv, warned):
    suv = replace(scan.suv, values=np.maximum(factor * scan.suv.values, np.float32(air_suv)))
    assert ("implausible_suv" in codes(tm.analyze(PetStudy(suv, suv.grid)))) == warned


def test_another_tracer_is_named(scan):
    analysis = tm.analyze(study_of(scan, acquisition=Acquisition(tracer="Ga68-PSMA")))
    assert "tracer_not_fdg" in codes(analysis)
    assert analysis.measurements.deauville is None


def test_a_spleen_over_150_percent_of_the_liver_is_counted(scan, found):
    spleen = body().values == Tissue.SPLEEN
    for ratio, counted in ((1.3, False), (2.0, True)):
        values = scan.suv.values.copy()
        values[spleen] *= ratio * found.measurements.liver.suv_mean / np.median(values[spleen])
        analysis = tm.analyze(PetStudy(replace(scan.suv, values=values), scan.suv.grid))
        added_ml = analysis.burden.mtv_ml - found.burden.mtv_ml
        assert added_ml == pytest.approx(counted * spleen.sum() * scan.suv.grid.voxel_ml, rel=0.3, abs=3)


def test_an_imported_organ_mask_overrules_the_network(scan):
    kidney = LabelMap(((scan.lesions == 3) * Organ.KIDNEY).astype(np.uint8), scan.suv.grid, ORGAN_NAMES, "imported")
    assert at(tm.analyze(study_of(scan, organs=kidney)), THIGH[0]).reason == "kidney"


def test_the_ct_tells_bone_and_fat(scan):
    ct = Image(np.where(scan.lesions == 3, 400, -100).astype(np.int16), scan.suv.grid, "HU")
    assert at(tm.analyze(study_of(scan, ct=ct)), THIGH[0]).organ == "bone"
    assert (fat_share(ct, np.array(THIGH[0])), fat_share(ct, np.array(LUNG[0])), fat_share(ct, np.full(3, 9000))) == (
        0,
        1,
        None,
    )


def test_the_benchmark_preset_uses_suv_4_and_3_ml(scan):
    analysis = tm.analyze(study_of(scan), preset="tmtv-benchmark")
    assert at(analysis, SMALL[0]).reason == "under 3 mL"
    assert at(analysis, LUNG[0]).threshold_suv == 4


def test_the_lymphoma_preset_follows_the_paper():
    node = ((272, 218, 400), 26, 14)  # beside the aorta
    scan = patient(LUNG, THIGH, ((335, 225, 715), 12, 50), node)
    analysis = tm.analyze(study_of(scan), preset="lymphoma-mtv")
    lesion = at(analysis, LUNG[0])
    assert lesion.status == "counted"
    assert at(analysis, SMALL[0]) is None or at(analysis, SMALL[0]).reason == "under 2 mL"
    assert at(analysis, node[0]).reason == "ureter zone"
    assert at(analysis, THIGH[0]) is None  # below 41% of the hottest
    assert (
        0.41 * lesion.suv_max <= scan.suv.values.take(analysis.outlines[lesion.lesion_id]).min() < 0.6 * lesion.suv_max
    )
    assert at(tm.analyze(study_of(scan)), node[0]).status == "counted"


def test_the_ureter_zone_tapers_from_kidneys_to_bladder():
    kidneys = np.array([(-80, 0, 200), (-60, 60, 300), (70, 30, 250)], float)
    zone = UreterZone.between(kidneys, np.array([(-30, -20, 0), (30, 40, 0)], float), 4)
    inside, outside = [(69, 30, 299), (49, -9, 150), (0, 0, 1)], [(0, 30, 301), (51, 0, 150), (0, -11, 150), (0, 0, -1)]
    assert zone.holds(np.array(inside + outside, float)).tolist() == [True] * 3 + [False] * 4


@pytest.mark.parametrize("prone", [False, True])
def test_the_breast_preset_keeps_the_primary_and_lists_the_rest_apart(prone):
    breast = body(True).grid.positions_mm(np.flatnonzero(body(True).values == Tissue.BREAST))
    left = breast[breast[:, 0] > breast[:, 0].mean()]
    site = tuple((left.mean(axis=0) if prone else left[left[:, 1] > 95].mean(axis=0)).astype(int).tolist())
    analysis = tm.analyze(study_of(patient((site, 22, 7), LUNG, prone=prone)), preset="breast-pet")
    assert list(analysis.lesions.counted) == [at(analysis, site)]
    assert at(analysis, LUNG[0]).reason == "not the primary breast tumour"
    assert analysis.measurements.method == "contrast"


def test_the_real_lung_scan(lung):
    assert lung.study.acquisition.suv_factor == pytest.approx(0.00042111, rel=1e-5)
    assert [at(lung, site).status for site in ((-43, -12, -132), (-37, -21, -97))] == ["counted"] * 2
    assert {"heart", "kidney"} <= {focus.reason for focus in lung.lesions.excluded}
    assert not [f for f in lung.lesions.counted if f.z_mm < -160 and f.mtv_ml > 1]
    # A doubtful peak is offered by itself, and not with all the bowel that it touches.
    assert 0 < max(f.mtv_ml for f in lung.lesions.excluded if f.confidence >= 0.25) < 10
    assert lung.study.ct is not None and "unusual_uptake_time" in codes(lung)


def test_the_real_whole_body_sarcoma(sarcoma):
    assert sarcoma.study.acquisition.suv_factor == pytest.approx(0.000242903, rel=1e-5)
    tumour = at(sarcoma, (63, 22, -788), 20)
    assert (tumour.status, tumour.suv_max) == ("counted", pytest.approx(7.9107, abs=1e-3))
    assert sarcoma.burden.mtv_ml - tumour.mtv_ml < 10
    assert {"brain", "heart", "kidney", "ureter", "bladder"} <= {focus.reason for focus in sarcoma.lesions.excluded}


def test_a_size_rule_holds_through_any_number_of_reruns_but_not_against_a_reader(found):
    def carried(draft, earlier, least_ml):
        later = PetEditing(replace(found, settings=replace(found.settings, min_lesion_ml=least_ml)))
        return later.carried(draft, earlier, "run"), later

    small = at(found, SMALL[0]).lesion_id
    draft, editing = carried(*carried(Draft(), PetEditing(found), 0), 3)
    assert draft.marks[small].reason == "under 3 mL"
    draft = draft.then(editing.change(draft, Edit("count", small)))
    assert carried(*carried(draft, editing, 3), 4)[0].marks[small].reason == ""
