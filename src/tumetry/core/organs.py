"""The organ vocabulary shared by the simulator, the built-in model and imported organ masks."""

from enum import IntEnum


class Organ(IntEnum):
    """The numbers are stored in `organs.nii.gz` and must never change."""

    OTHER = 0
    BRAIN = 1
    HEART = 2
    LIVER = 3
    SPLEEN = 4
    KIDNEY = 5
    BLADDER = 6
    URETER = 7
    LUNG = 8
    AORTA = 9
    BOWEL = 10
    HEAD_NECK_GLAND = 11
    BROWN_FAT = 12
    MUSCLE = 13
    BONE = 14
    GENITAL = 15
    SKIN_CONTAMINATION = 16
    BREAST = 17
    LESION = 18

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


ORGAN_NAMES = {int(organ): organ.label for organ in Organ if organ}

_OTHER_NAMES = {
    Organ.HEART: ("myocardium",),
    Organ.BLADDER: ("urinary bladder",),
    Organ.BOWEL: ("stomach", "small bowel", "duodenum", "colon", "esophagus"),
    Organ.HEAD_NECK_GLAND: ("thyroid", "parotid", "submandibular"),
    Organ.BONE: (
        *("vertebra", "rib", "sacrum", "hip", "femur", "humerus"),
        *("scapula", "clavic", "skull", "sternum"),
    ),
}


def organ_named(name: str) -> Organ:
    """The organ that another tool's label means, such as `kidney_left`. OTHER if we have no word for it."""
    words = name.lower().replace("_", " ").replace("-", " ")
    if any(word in words for word in ("cyst", "vessel", "tumor", "tumour", "lesion", "nodule")):
        return Organ.OTHER
    return next((o for o in Organ if words.startswith((o.label, *_OTHER_NAMES.get(o, ())))), Organ.OTHER)
