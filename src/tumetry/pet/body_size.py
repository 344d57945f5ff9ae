"""Lean mass, ideal weight and surface area."""

from statistics import fmean

from tumetry.core.acquisition import Acquisition

SUV_TYPE_OF: dict[str, str] = {"janmahasatian": "LBMJANMA", "james120": "LBM", "james128": "LBMJAMES128"}


def normalising_mass_kg(suv_type: str, weight_kg: float, height_cm: float, sex: str) -> float:
    """The mass behind a DICOM SUV type. For sex O, the mean of the male and female values."""
    if sex == "O":
        return fmean(normalising_mass_kg(suv_type, weight_kg, height_cm, either) for either in "MF")
    male, ratio = sex == "M", (weight_kg / height_cm) ** 2
    bmi = weight_kg / (height_cm / 100) ** 2
    return {
        "LBM": 1.10 * weight_kg - 120 * ratio if male else 1.07 * weight_kg - 148 * ratio,
        "LBMJAMES128": 1.10 * weight_kg - 128 * ratio if male else 1.07 * weight_kg - 148 * ratio,
        "LBMJANMA": 9270 * weight_kg / (6680 + 216 * bmi if male else 8780 + 244 * bmi),
        "IBW": 48 + 1.06 * (height_cm - 152) if male else 45.5 + 0.91 * (height_cm - 152),
    }[suv_type]


def surface_area_m2(weight_kg: float, height_cm: float) -> float:
    """Du Bois."""
    return 0.007184 * height_cm**0.725 * weight_kg**0.425


def sul_per_suv(acquisition: Acquisition, formula: str = "janmahasatian") -> float | None:
    weight, height, sex = acquisition.weight_kg, acquisition.height_cm, acquisition.sex
    if not (weight and height and sex):
        return None
    lean_kg = normalising_mass_kg(SUV_TYPE_OF[formula], weight, height, sex)
    return lean_kg / weight if lean_kg > 0 else None


def patient_surface_m2(acquisition: Acquisition) -> float | None:
    weight, height = acquisition.weight_kg, acquisition.height_cm
    return surface_area_m2(weight, height) if weight and height else None
