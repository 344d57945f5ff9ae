"""Sorting a caller's keyword arguments into settings, networks and facts about a study."""

from dataclasses import dataclass, fields, replace
from typing import Any

from tumetry.core.errors import InputError
from tumetry.core.settings import Settings
from tumetry.nets.backbone import Backbone, load_backbone
from tumetry.nets.model import load_model
from tumetry.nets.predict import Inference
from tumetry.nets.runtime import choose_device
from tumetry.pet.networks import Networks
from tumetry.workflows.manifest import request_from_options
from tumetry.workflows.models import model_folder
from tumetry.workflows.plan import Request


@dataclass(frozen=True)
class Options:
    settings: Settings
    request: Request
    networks: Networks
    followup_networks: Networks
    backbone: Backbone | None

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Options":
        rest = {name: value for name, value in options.items() if value is not None}
        if isinstance(width := rest.get("smooth_fwhm_mm"), int | float):
            rest["smooth_fwhm_mm"] = {"": float(width)}

        def taken(kind: type) -> dict[str, Any]:
            return {f.name: rest.pop(f.name) for f in fields(kind) if f.name in rest}

        settings, how = Settings.of(**taken(Settings)), Inference(**taken(Inference))
        if how.device not in ("auto", "cpu", "cuda"):
            raise InputError(f"there is no device called {how.device}.", "Choose auto, cpu or cuda.")
        if how.device == "cuda":
            choose_device(how.device)
        lesions, later, organs = (
            load_model(model_folder(rest.pop(name))) if name in rest else None
            for name in ("model", "followup_model", "organ_model")
        )
        anatomy = organs if organs and organs.spec.kind == "anatomy" else load_model()
        networks = Networks(anatomy, None if organs is anatomy else organs, lesions, how)
        backbone = load_backbone(model_folder(rest.pop("backbone"))) if "backbone" in rest else None
        return cls(
            settings, request_from_options(rest), networks, replace(networks, lesions=later or lesions), backbone
        )

    @classmethod
    def for_read_study(cls, options: dict[str, Any]) -> "Options":
        chosen = cls.of(options)
        if chosen.request != Request() or chosen.settings.smooth_fwhm_mm:
            raise TypeError("this study is already read: give its files, overrides and smoothing to read_study")
        return chosen
