"""Open models that can be added by name. What is stated here is how each maker's own tool feeds its model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Release:
    about: str
    url: str
    licence: str
    channels: tuple[str, ...] = ()
    orientation: str = ""
    lesion_labels: tuple[str, ...] = ()

    @property
    def archive(self) -> str:
        return self.url.rpartition("/")[2]


_TOTAL = "https://github.com/wasserth/TotalSegmentator/releases/download/v2.0.0-weights"
_ENHANCE = "https://github.com/ENHANCE-PET"
RELEASES = {
    "alexnet": Release(
        "deep features in MRI",
        "https://github.com/onnx/models/raw/main/validated/vision/classification/alexnet/model/bvlcalexnet-12.onnx",
        "BSD-3-Clause",
    ),
    "resnet18": Release(
        "deep features in MRI",
        "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors",
        "Apache-2.0",
    ),
    "totalsegmentator-3mm": Release(
        "organs in CT at 3 mm",
        f"{_TOTAL}/Dataset297_TotalSegmentator_total_3mm_1559subj.zip",
        "Apache-2.0",
        ("ct",),
        "RAS",
    ),
    "totalsegmentator-6mm": Release(
        "organs in CT at 6 mm",
        f"{_TOTAL}/Dataset298_TotalSegmentator_total_6mm_1559subj.zip",
        "Apache-2.0",
        ("ct",),
        "RAS",
    ),
    "moose-organs": Release(
        "organs in CT",
        f"{_ENHANCE}/MOOSE/releases/download/moosez-v.3.1.3/clin_ct_organs_ras_07052025.zip",
        "CC BY 4.0",
        ("ct",),
        "RAS",
    ),
    # LION reorients nothing itself, and converts DICOM with dicom2nifti, which writes LAS.
    "lion-fdg": Release(
        "lesions in FDG PET",
        f"{_ENHANCE}/LION/releases/download/lionz-v.1.0.3/clin_pt_fdg_5209_27032026.zip",
        "not stated for the weights; the repository is Apache-2.0",
        ("suv",),
        "LAS",
        ("11",),
    ),
    "autopet3": Release(
        "lesions in FDG or PSMA PET/CT, the autoPET III winner",
        "https://zenodo.org/records/14007247/files/autoPET-3-LesionTracer.zip",
        "see doi:10.5281/zenodo.14007247",
        ("ct", "suv"),
        "LAS",
    ),
}
