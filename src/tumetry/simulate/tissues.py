"""The tissues of a simulated body and the FDG uptake that each may have."""

from dataclasses import dataclass
from enum import IntEnum, auto

from tumetry.core.organs import Organ


class Tissue(IntEnum):
    AIR = 0
    FAT = auto()
    SKIN = auto()
    MUSCLE = auto()
    VISCERAL_FAT = auto()
    MEDIASTINUM = auto()
    NODES = auto()
    BREAST = auto()
    LUNG = auto()
    LIVER = auto()
    SPLEEN = auto()
    VESSEL = auto()
    AORTA = auto()
    HEART_BLOOD = auto()
    MYOCARDIUM = auto()
    HEART_BASE = auto()
    RIGHT_HEART = auto()
    KIDNEY = auto()
    CALYX = auto()
    PELVIS_LEFT = auto()
    PELVIS_RIGHT = auto()
    URETER_LEFT = auto()
    URETER_RIGHT = auto()
    BLADDER = auto()
    URETHRA = auto()
    PROSTATE = auto()
    TESTIS = auto()
    PERINEUM = auto()
    UTERUS = auto()
    THYMUS = auto()
    JOINT = auto()
    STOMACH = auto()
    GAS = auto()
    OESOPHAGUS = auto()
    SMALL_BOWEL = auto()
    ILEUM = auto()
    RIGHT_COLON = auto()
    LEFT_COLON = auto()
    ANUS = auto()
    GREY_MATTER = auto()
    WHITE_MATTER = auto()
    CORD = auto()
    EYE_MUSCLE = auto()
    SALIVARY = auto()
    TONSIL = auto()
    MOUTH = auto()
    NOSE = auto()
    LARYNX = auto()
    THYROID = auto()
    BROWN_FAT = auto()
    NECK_MUSCLE = auto()
    LIMB_MUSCLE = auto()
    SPINE = auto()
    BONE = auto()
    INJECTION = auto()
    SKIN_URINE = auto()
    CATHETER = auto()
    PLAQUE = auto()
    HEART_SPOT = auto()
    CYST = auto()
    PANCREAS = auto()
    ADRENAL = auto()
    OVARY = auto()
    NIPPLE = auto()
    TEETH = auto()
    CARDIA = auto()
    JEJUNUM = auto()
    SIGMOID = auto()
    BOWEL_CONTENT = auto()
    BREATHING_MUSCLE = auto()


@dataclass(frozen=True)
class Uptake:
    """SUV is drawn from `usual`, or with probability `chance` from `active`, over `share` of the tissue."""

    organ: Organ
    usual: tuple[float, float]
    chance: float = 0.0
    active: tuple[float, float] = (0.0, 0.0)
    share: tuple[float, float] = (1.0, 1.0)
    mottle: float = 0.12


T, G = Tissue, Organ
UPTAKE = {
    T.AIR: Uptake(G.OTHER, (0.001, 0.03)),
    T.FAT: Uptake(G.OTHER, (0.15, 0.55)),
    T.SKIN: Uptake(G.OTHER, (0.3, 1.4), mottle=0.2),
    T.MUSCLE: Uptake(G.OTHER, (0.4, 1.1), 0.1, (1.1, 2.2), (0.2, 1.5), 0.18),
    T.VISCERAL_FAT: Uptake(G.OTHER, (0.4, 1.2), mottle=0.25),
    T.MEDIASTINUM: Uptake(G.OTHER, (0.7, 1.6), mottle=0.2),
    T.NODES: Uptake(G.OTHER, (0.5, 1.2), mottle=0.2),
    T.BREAST: Uptake(G.BREAST, (0.3, 1.2), 0.15, (1.2, 2.2), mottle=0.25),
    T.LUNG: Uptake(G.LUNG, (0.25, 0.85), mottle=0.2),
    T.LIVER: Uptake(G.LIVER, (1.6, 3.1), mottle=0.05),
    T.SPLEEN: Uptake(G.SPLEEN, (1.3, 2.5), 0.12, (2.8, 8), mottle=0.05),
    T.VESSEL: Uptake(G.OTHER, (1.1, 2.2), mottle=0.22),
    T.AORTA: Uptake(G.AORTA, (1.1, 2.2), mottle=0.12),
    T.HEART_BLOOD: Uptake(G.HEART, (1.1, 2.2), mottle=0.08),
    T.MYOCARDIUM: Uptake(G.HEART, (1.0, 2.4), 0.6, (2.5, 20), (0.3, 2.2), 0.16),
    T.HEART_BASE: Uptake(G.HEART, (1.0, 2.4), 0.15, (3, 9), (0.3, 1.2)),
    T.RIGHT_HEART: Uptake(G.HEART, (1.2, 2.2), 0.15, (2.5, 5), (0.2, 1.0)),
    T.KIDNEY: Uptake(G.KIDNEY, (1.7, 4.2), 0.1, (4, 7), mottle=0.17),
    T.CALYX: Uptake(G.KIDNEY, (2.5, 4), 0.8, (4, 25), (0.3, 1.2), 0.35),
    T.PELVIS_LEFT: Uptake(G.KIDNEY, (1.5, 4), 0.7, (4, 45), mottle=0.25),
    T.PELVIS_RIGHT: Uptake(G.KIDNEY, (1.5, 4), 0.7, (4, 45), mottle=0.25),
    T.URETER_LEFT: Uptake(G.URETER, (0.7, 1.4), 0.7, (4, 40), (0.12, 0.9), 0.35),
    T.URETER_RIGHT: Uptake(G.URETER, (0.7, 1.4), 0.7, (4, 40), (0.12, 0.9), 0.35),
    T.BLADDER: Uptake(G.BLADDER, (2.5, 10), 0.75, (10, 90), mottle=0.1),
    T.URETHRA: Uptake(G.BLADDER, (1, 2), 0.2, (4, 25)),
    T.PROSTATE: Uptake(G.OTHER, (1.1, 2.4)),
    T.TESTIS: Uptake(G.GENITAL, (1.4, 4.5), mottle=0.15),
    T.PERINEUM: Uptake(G.GENITAL, (0.8, 2.7), mottle=0.2),
    T.UTERUS: Uptake(G.GENITAL, (1.1, 2.4), 0.12, (2.8, 6.5), mottle=0.2),
    T.THYMUS: Uptake(G.OTHER, (0.6, 1.3), 0.1, (1.8, 3.2)),
    T.JOINT: Uptake(G.MUSCLE, (0.6, 1.3), 0.3, (1.5, 3.8), (0.3, 1.0), 0.25),
    T.STOMACH: Uptake(G.BOWEL, (0.9, 2.6), 0.25, (2.8, 6), (0.4, 1.5), 0.25),
    T.GAS: Uptake(G.BOWEL, (0.05, 1.0)),
    T.OESOPHAGUS: Uptake(G.BOWEL, (1.0, 2.0), 0.2, (2.4, 5), (0.4, 1.5), 0.2),
    T.SMALL_BOWEL: Uptake(G.BOWEL, (0.9, 2.5), 0.3, (2.6, 7), (0.2, 1.2), 0.28),
    T.ILEUM: Uptake(G.BOWEL, (0.9, 2.5), 0.35, (2.8, 11), (0.25, 1.2), 0.28),
    T.RIGHT_COLON: Uptake(G.BOWEL, (0.7, 2.3), 0.4, (2.6, 12), (0.3, 1.4), 0.28),
    T.LEFT_COLON: Uptake(G.BOWEL, (0.6, 2.0), 0.25, (2.6, 12), (0.3, 1.4), 0.28),
    T.ANUS: Uptake(G.BOWEL, (1.2, 2.5), 0.35, (2.6, 7)),
    T.GREY_MATTER: Uptake(G.BRAIN, (4.5, 15), mottle=0.17),
    T.WHITE_MATTER: Uptake(G.BRAIN, (2.5, 6), mottle=0.3),
    T.CORD: Uptake(G.OTHER, (1.1, 2.8)),
    T.EYE_MUSCLE: Uptake(G.HEAD_NECK_GLAND, (2.5, 10)),
    T.SALIVARY: Uptake(G.HEAD_NECK_GLAND, (1.1, 2.6), 0.2, (2.6, 5.5)),
    T.TONSIL: Uptake(G.HEAD_NECK_GLAND, (1.8, 4), 0.45, (4, 11)),
    T.MOUTH: Uptake(G.HEAD_NECK_GLAND, (1.3, 3), 0.4, (3, 11), (0.5, 2), 0.25),
    T.NOSE: Uptake(G.HEAD_NECK_GLAND, (1.0, 2.4), 0.25, (2.4, 4.5), mottle=0.25),
    T.LARYNX: Uptake(G.HEAD_NECK_GLAND, (1.2, 2.8), 0.5, (3, 17), mottle=0.25),
    T.THYROID: Uptake(G.HEAD_NECK_GLAND, (1.0, 2.0), 0.1, (2.5, 8)),
    T.BROWN_FAT: Uptake(G.BROWN_FAT, (0.4, 0.9), 0.07, (2.5, 14), (0.7, 2), 0.35),
    T.NECK_MUSCLE: Uptake(G.MUSCLE, (0.6, 1.3), 0.22, (2, 7), (0.6, 2), 0.2),
    T.LIMB_MUSCLE: Uptake(G.MUSCLE, (0.5, 1.3), 0.2, (1.6, 5.5), (0.8, 2), 0.22),
    T.SPINE: Uptake(G.BONE, (1.0, 2.9), 0.1, (2.9, 7), mottle=0.15),
    T.BONE: Uptake(G.BONE, (0.6, 1.6), mottle=0.25),
    T.INJECTION: Uptake(G.SKIN_CONTAMINATION, (0.5, 1), 0.5, (4, 100), mottle=0.3),
    T.SKIN_URINE: Uptake(G.SKIN_CONTAMINATION, (0.3, 0.6), 0.15, (4, 40), mottle=0.3),
    T.CATHETER: Uptake(G.SKIN_CONTAMINATION, (0.01, 0.02), 0.03, (5, 60), (0.5, 1.5), 0.3),
    T.PLAQUE: Uptake(G.OTHER, (1.2, 2.0), 0.25, (2.2, 4.2), (0.3, 1.2), 0.2),
    T.HEART_SPOT: Uptake(G.HEART, (1.1, 2.2), 0.22, (3, 10), (0.3, 1.2), 0.2),
    T.CYST: Uptake(G.OTHER, (0.2, 1.4)),
    T.PANCREAS: Uptake(G.OTHER, (1.0, 2.1), mottle=0.17),
    T.ADRENAL: Uptake(G.OTHER, (1.0, 3.0)),
    T.OVARY: Uptake(G.GENITAL, (0.9, 2.0), 0.15, (3, 8), (0.4, 1.0)),
    T.NIPPLE: Uptake(G.BREAST, (0.6, 2.3)),
    T.TEETH: Uptake(G.HEAD_NECK_GLAND, (0.9, 2.0), 0.3, (3, 8), (0.2, 0.9), 0.25),
    T.CARDIA: Uptake(G.BOWEL, (1.3, 2.6), 0.3, (2.7, 5)),
    T.JEJUNUM: Uptake(G.BOWEL, (0.7, 2.2), 0.12, (2.4, 5), (0.3, 1.2), 0.25),
    T.SIGMOID: Uptake(G.BOWEL, (0.7, 2.3), 0.35, (2.6, 12), (0.3, 1.4), 0.28),
    T.BOWEL_CONTENT: Uptake(G.BOWEL, (0.1, 1.6), mottle=0.3),
    T.BREATHING_MUSCLE: Uptake(G.MUSCLE, (0.6, 1.3), 0.13, (1.7, 5), (0.5, 2), 0.22),
}

# Visible only where they take up tracer, so that is the only place where they are labelled.
SEEN_WHEN_ACTIVE = (
    *(T.URETER_LEFT, T.URETER_RIGHT, T.URETHRA, T.BROWN_FAT),
    *(T.NECK_MUSCLE, T.LIMB_MUSCLE, T.JOINT, T.INJECTION, T.SKIN_URINE),
    *(T.CATHETER, T.BREATHING_MUSCLE),
)
