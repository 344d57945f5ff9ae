"""The results folder: where each study lives, and how it is written and read back."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.grid import Grid, reorient
from tumetry.core.images import Image, LabelMap
from tumetry.core.lesions import Focus, PetAnalysis
from tumetry.core.organs import ORGAN_NAMES
from tumetry.core.studies import PetStudy, SourceSeries
from tumetry.imaging.resample import resample
from tumetry.io.atomic import PARTIAL_SUFFIX, link_or_copy, replacing
from tumetry.io.nifti import SUV_DESCRIPTION, read_nifti, write_nifti
from tumetry.nets.prepare import body_box
from tumetry.workflows.plan import short_hash
from tumetry.workflows.records import FolderRecord, SeriesRecord, StudyRecord, read_record

STATE = ".tumetry"
STUDY_FILES = ("suv.nii.gz", "lesions.nii.gz", "organs.nii.gz", "outlines.npz", "report.html")
REVIEWS = "_reviews"
CT_FILE, SERIES_FILE = "ct.nii.gz", "series.json"
TABLES = ("studies", "lesions", "response", "lesion_changes", "features", "findings")
# By whether a focus came with its edge, and whether it was set aside.
_FOCUS_KINDS = {
    (False, False): "found",
    (False, True): "found-aside",
    (True, False): "given",
    (True, True): "given-aside",
}
_PLAIN_NAME = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))(?!.*\.(csv|html|md|json|log|)$)[a-z0-9][a-z0-9._-]{0,63}", re.I | re.A
)


@dataclass(frozen=True)
class Stored:
    """A study in a results folder. `folder` is relative to it, with forward slashes."""

    folder: str
    record: StudyRecord


def is_results_folder(path: Path) -> bool:
    return (path / STATE).is_dir() or ((path / "studies.csv").is_file() and any(path.glob("*/*/result.json")))


@contextmanager
def writing(out: Path, wait_s: float = 0) -> Iterator[None]:
    """Hold a results folder against other runs, creating it if need be."""
    if out.exists() and not is_results_folder(out):
        ours = ("index.html", "methods.md", "run.log", *(f"{table}.csv" for table in TABLES))
        if not out.is_dir() or any((out / name).exists() for name in ours):
            raise InputError(
                "it is not a results folder, and has files that a run would replace.", "Choose another -o.", out
            )
    (out / STATE).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / STATE / "lock").acquire(timeout=wait_s)
    except filelock.Timeout as error:
        raise InputError("another run is writing to this folder.", "Wait for it, or choose another -o.", out) from error
    with lock:
        read_record(FolderRecord, out / STATE / "folder.json")
        for depth in ("", "*/", "*/*/"):
            for leftover in out.glob(f"{depth}.{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"):
                leftover.unlink()
        yield


def stored_studies(out: Path) -> list[Stored]:
    """Every study in the folder, by patient and then in time order. A failure hides an older result."""
    found = []
    for folder in sorted(out.glob("[!.]*/[!.]*")):
        record = read_record(StudyRecord, folder / "failure.json") or read_record(StudyRecord, folder / "result.json")
        if record:
            found.append(Stored(folder.relative_to(out).as_posix(), record))
    return in_time_order(found)


def in_time_order(found: list[Stored]) -> list[Stored]:
    """By date where all of a patient's studies have one, and otherwise by the manifest's rows."""
    undated = {study.record.patient_id for study in found if not study.record.study_date and not study.record.error}

    def order(study: Stored) -> tuple:
        record = study.record
        when = ("", 0.0) if record.patient_id in undated else (record.study_date or "9", record.placement.clock_s)
        return (record.patient_id, when, record.placement.row, record.timepoint)

    return sorted(found, key=order)


def assign_folders(wanted: Iterable[tuple[str, str]], stored: list[Stored]) -> dict[tuple[str, str], str]:
    """A folder for each patient and time point. No two share one, even where the file system ignores case."""
    names: dict[tuple[str, str], str] = {}
    for study in stored:
        patient, timepoint = study.folder.split("/")
        names["", study.record.patient_id], names[patient, study.record.timepoint] = patient, timepoint
    taken = {(parent, name.casefold()) for (parent, _), name in names.items()}

    def name_in(parent: str, text: str) -> str:
        if (parent, text) not in names:
            name = text
            if not _PLAIN_NAME.fullmatch(text) or (parent, text.casefold()) in taken:
                letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
                name = f"{re.sub(r'[^A-Za-z0-9]+', '-', letters)[:40]}-{short_hash(text, 10)}".lstrip("-")
            names[parent, text] = name
            taken.add((parent, name.casefold()))
        return names[parent, text]

    return {(p, t): f"{name_in('', p)}/{name_in(name_in('', p), t)}" for p, t in sorted(wanted)}


def save_files(folder: Path, writers: Mapping[str, Callable[[Path], None]], report: str, record: StudyRecord) -> None:
    """Write everything beside the old files first. `result.json` comes last, and vouches for the rest."""
    with ExitStack() as files:
        page, *paths = (files.enter_context(replacing(folder / name)) for name in ("report.html", *writers))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda write, path: write(path), writers.values(), paths))
        page.write_text(report, encoding="utf-8", errors="replace")
        if not record.review:  # a review's own trail shows whether it was written to the end
            (folder / "result.json").unlink(missing_ok=True)
    record.save(folder / "result.json")
    (folder / "failure.json").unlink(missing_ok=True)


def write_arrays(arrays: Mapping[str, Any], path: Path) -> None:
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def series_writer(source: SourceSeries | None) -> dict[str, Callable[[Path], None]]:
    return {SERIES_FILE: SeriesRecord(source=source).save} if source else {}


def read_source(folder: Path) -> SourceSeries | None:
    record = read_record(SeriesRecord, folder / SERIES_FILE)
    return record.source if record else None


def save_study(
    folder: Path, analysis: PetAnalysis, record: StudyRecord, report: str, images_from: Path | None = None
) -> None:
    """`images_from` is a stored result of the same scan, whose images need not be written again."""
    study = analysis.study

    def write_image(values: np.ndarray, description: str, path: Path) -> None:
        write_nifti(path, *reorient(values, study.suv.grid, like=study.stored_grid), description)

    outlines = {"unknown": study.unknown_voxels} | {str(number): voxels for number, voxels in analysis.outlines.items()}
    for number, focus in analysis.foci.items():
        outlines[f"{_FOCUS_KINDS[focus.edge is not None, bool(focus.reason)]}-{number}"] = focus.territory
    writers = series_writer(study.source) | {
        "suv.nii.gz": partial(write_image, study.suv.values, SUV_DESCRIPTION),
        "lesions.nii.gz": partial(write_image, analysis.label_map().values, ""),
        "organs.nii.gz": partial(write_image, analysis.organs.values, ""),
        "outlines.npz": partial(write_arrays, {name: voxels.astype(np.uint32) for name, voxels in outlines.items()}),
    }
    writers |= {CT_FILE: partial(_write_ct, study.ct, study.suv)} if study.ct else {}
    for name in ("suv.nii.gz", "organs.nii.gz", CT_FILE, SERIES_FILE):
        if images_from and (images_from / name).exists():
            writers[name] = partial(link_or_copy, images_from / name)
    save_files(folder, writers, report, record)


def _write_ct(ct: Image, suv: Image, path: Path) -> None:
    """Enough of the CT to review and train with: round the body, on the PET's slices, with pixels of 2 mm or more."""
    body = suv.grid.crop(body_box(suv.values, "suv", suv.grid.spacing_mm))
    grid = body.respaced(body.spacing_mm / (1, *np.maximum(body.spacing_mm[1:] // 2, 1)))
    write_nifti(path, resample(ct, grid, -1000).values.round().astype(np.int16), grid)


def load_analysis(folder: Path, for_editing: bool = False) -> PetAnalysis:
    record = read_record(StudyRecord, folder / "result.json")
    if not record or not record.measurements:
        raise InputError("it holds no finished PET study.", "Run tumetry on that study again.", folder)
    values, stored_grid = read_nifti(folder / "suv.nii.gz")
    values = reorient(values, stored_grid)[0]
    grid = Grid(values.shape, np.array(record.grid_affine), record.frame_of_reference)
    organs = LabelMap(reorient(*read_nifti(folder / "organs.nii.gz"))[0], grid, ORGAN_NAMES, "automatic")
    with np.load(folder / "outlines.npz", allow_pickle=False) as arrays:
        outlines = {int(name): arrays[name].astype(int) for name in arrays.files if name.isdecimal()}
        foci = {}
        for lesion in record.measurements.lesions if for_editing else ():
            for name in {f"{kind}-{lesion.lesion_id}" for kind in _FOCUS_KINDS.values()} & set(arrays.files):
                territory = arrays[name].astype(int)
                edge, reason = territory if "given" in name else None, lesion.reason * ("aside" in name)
                foci[lesion.lesion_id] = Focus(territory, edge, reason, lesion.confidence, lesion.name)
        unknown = arrays["unknown"].astype(int)
    study = PetStudy(
        Image(values, grid, "SUV"),
        stored_grid,
        record.acquisition,
        ct=Image(*read_nifti(folder / CT_FILE), "HU") if for_editing and "ct" in record.inputs else None,
        unknown_voxels=unknown,
        inputs=record.inputs,
        patient_id=record.patient_id,
        timepoint=record.timepoint,
        study_date=record.study_date,
        person_marks=record.person_marks,
    )
    return PetAnalysis(study, record.settings, record.measurements, outlines, organs, foci=foci)
