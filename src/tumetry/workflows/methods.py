"""A methods paragraph for a paper, written from the steps that ran."""

from collections import Counter
from collections.abc import Sequence

from tumetry.core.settings import METHODS
from tumetry.core.version import __version__
from tumetry.workflows.records import StudyRecord

_SOURCES = {
    "suv": "Image Biomarker Standardisation Initiative. Standardizing SUV computation (manual and reference objects).",
    "autopet": (
        "Gatidis S, Küstner T. A whole-body FDG-PET/CT dataset with manually "
        "annotated tumor lesions. doi:10.7937/gkr0-xv29"
    ),
    "lymphoma": (
        "A Deep Learning-Aided Automated Method for Calculating Metabolic "
        "Tumor Volume in Diffuse Large B-Cell Lymphoma."
    ),
    "benchmark": "Boellaard R et al. 2024. International benchmark for total metabolic tumor volume.",
    "percist": (
        "Wahl RL et al. 2009. From RECIST to PERCIST: evolving considerations "
        "for PET response criteria in solid tumors."
    ),
    "eortc": (
        "Young H et al. 1999. Measurement of clinical and subclinical tumour "
        "response using FDG and PET: EORTC recommendations."
    ),
    "lugano": (
        "Cheson BD et al. 2014. Recommendations for initial evaluation, staging, "
        "and response assessment: the Lugano classification."
    ),
}


def methods_text(records: Sequence[StudyRecord], compared: bool) -> str:
    pet, mri = _pet_text([record for record in records if record.modality == "PET"], compared), _mri_text(records)
    return "# Methods\n\n" + (
        "\n".join(filter(None, (_ultrasound_text(records), mri, _review_text(records), pet)))
        or "No study has been analysed.\n"
    )


def _review_text(records: Sequence[StudyRecord]) -> str:
    readers = [record.review.reader for record in records if record.review and record.signed]
    text = f"{len(readers)} of {len(records)} studies were reviewed, corrected where needed, and signed"
    return f"{text} by {len(set(readers))} reader(s).\n" * bool(readers)


def _ultrasound_text(records: Sequence[StudyRecord]) -> str:
    if not (count := sum(bool(record.ultrasound and record.ultrasound.valid_share) for record in records)):
        return ""
    return (
        f"{count} ultrasound exam(s) were analysed with tumetry {__version__}. Power spectra of Hann-gated RF in "
        "2 x 2 mm windows at 95% overlap were normalised by a reference phantom. Attenuation was estimated by "
        "spectral difference and compensated, with 1 dB/cm/MHz for other tissue. Mid-band fit, spectral slope and "
        "intercept came from a line fit, and scatterer diameter and concentration from a Gaussian form factor.\n"
    )


def _mri_text(records: Sequence[StudyRecord]) -> str:
    exams = [record.mri for record in records if record.mri]
    if not exams:
        return ""
    text = [f"{len(exams)} MRI exam(s) were analysed with tumetry {__version__}."]
    if thresholds := sorted({exam.threshold_pct for exam in exams if exam.threshold_pct}):
        text.append(
            "Functional tumour volume followed the I-SPY rule: within a region round the tumour, voxels with early "
            f"enhancement of at least {' or '.join(f'{t:g}%' for t in thresholds)}, a positive signal enhancement "
            "ratio, pre-contrast signal of at least 60% of the region's 95th percentile, and 4 or more such neighbours."
        )
    if count := sum(exam.region_source == "proposed" for exam in exams):
        text.append(f"The region was placed automatically in {count} of them.")
    if backbones := sorted({exam.backbone for exam in exams if exam.backbone}):
        text.append(f"Deep features came from {' or '.join(backbones)}, on a square round the tumour's largest slice.")
    return " ".join(text) + "\n"


def _pet_text(records: Sequence[StudyRecord], compared: bool) -> str:
    done = [(record, record.measurements) for record in records if record.measurements]
    if not done:
        return ""
    cited: list[str] = []

    def cite(source: str) -> str:
        if source not in cited:
            cited.append(source)
        return f"[{cited.index(source) + 1}]"

    def share(count: int) -> str:
        return "" if count == len(done) else f" in {count} of them"

    versions = ", ".join(sorted({record.versions["tumetry"] for record, _ in done}))
    patients = len({record.patient_id for record, _ in done})
    text = [f"{len(done)} PET scan(s) of {patients} patient(s) were analysed with tumetry {versions}."]
    if failed := len(records) - len(done):
        text.append(f"Another {failed} could not be analysed.")
    text.append(f"Values were expressed as body-weight SUV {cite('suv')} and measured on each PET's own grid.")
    if count := sum(bool(record.acquisition.overrides) for record, _ in done):
        text.append(f"Acquisition details were supplied or corrected by the user{share(count)}.")
    for width, count in sorted(Counter(r.acquisition.smooth_fwhm_mm or 0 for r, _ in done).items()):
        text += [f"A Gaussian filter of {width:g} mm FWHM was applied{share(count)}."] * bool(width)
    text.append(
        f"Organs were located by a 3-D U-Net trained on PET simulated from public organ maps {cite('autopet')}."
    )
    if count := sum("organs" in record.inputs for record, _ in done):
        text.append(f"Supplied organ masks took precedence{share(count)}.")
    for (origin, method, settings), count in Counter((r.first_origin, m.method, _choices(r)) for r, m in done).items():
        preset, least_ml = settings
        edge = (
            f"outlined at {METHODS[method]}, within a floor tied to the local background" if method in METHODS else ""
        )
        if origin == "imported":
            how = "taken from supplied masks" + (f" and {edge}" if edge else "")
        elif preset == "lymphoma-mtv":
            how = (
                "found at 41% of the hottest voxel outside the brain, heart, kidneys and bladder, less "
                f"foci under 2 mL or in the ureter zone {cite('lymphoma')}"
            )
            how += f", and {edge}" if edge else ""
        else:
            how = f"detected automatically, with normal uptake set aside, and {edge}"
            how += f"; those under {least_ml:g} mL were left out {cite('benchmark')}" if least_ml else ""
            how += "; only the primary breast tumour was counted" * (preset == "breast-pet")
        text.append(f"Lesions were {how}{share(count)}.")
    text.append(
        "SUVpeak was the highest mean of a 1 mL sphere, TLG was SUVmean times MTV, and "
        "Dmax was the largest distance between lesion centroids."
    )
    if any(found.liver for _, found in done):
        text.append("The liver reference was a 3 cm sphere placed automatically in the right lobe.")
    if formulas := sorted({record.settings.lean_mass for record, found in done if found.sul_per_suv}):
        text.append(f"Lean body mass followed the formula of {' or '.join(f.capitalize() for f in formulas)}.")
    if compared:
        text.append(
            "Visits were aligned rigidly and then deformably, only to match lesions. Response was classed by "
            f"PERCIST 1.0 {cite('percist')}, EORTC {cite('eortc')} and Lugano "
            f"{cite('lugano')} criteria, with Deauville "
            "scores from SUVmax, and a change in SUVpeak of over 25% taken as reduced or increased uptake."
        )
    references = "\n".join(f"{number}. {_SOURCES[source]}" for number, source in enumerate(cited, 1))
    return f"{' '.join(text)}\n\n## References\n\n{references}\n"


def _choices(record: StudyRecord) -> tuple[str | None, float]:
    return record.settings.preset, record.settings.min_lesion_ml
