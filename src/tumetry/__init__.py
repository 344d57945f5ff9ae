"""Tumour measurements and treatment response from cancer scans. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING

from tumetry.core.errors import InputError
from tumetry.core.version import __version__

if TYPE_CHECKING:
    from tumetry.editor.server import review
    from tumetry.workflows.analyze import analyze, compare, measure, read_study, segment, write_report
    from tumetry.workflows.demo import demo
    from tumetry.workflows.evaluate import evaluate_agreement, evaluate_masks
    from tumetry.workflows.export import export
    from tumetry.workflows.fit import fit
    from tumetry.workflows.inspect import inspect
    from tumetry.workflows.models import add_model, list_models, open_model
    from tumetry.workflows.outcome_model import predict
    from tumetry.workflows.results import open_results
    from tumetry.workflows.run import run
    from tumetry.workflows.train import train
    from tumetry.workflows.train_anatomy import train_anatomy

__all__ = [
    "InputError",
    "__version__",
    "add_model",
    "analyze",
    "compare",
    "demo",
    "evaluate_agreement",
    "evaluate_masks",
    "export",
    "fit",
    "inspect",
    "list_models",
    "measure",
    "open_model",
    "open_results",
    "predict",
    "read_study",
    "review",
    "run",
    "segment",
    "train",
    "train_anatomy",
    "write_report",
]

# Each function is imported on first use, so that `import tumetry` and `--help` are instant.
_MODULES = {
    **dict.fromkeys(("analyze", "compare", "measure", "read_study", "segment", "write_report"), "workflows.analyze"),
    **dict.fromkeys(("evaluate_agreement", "evaluate_masks"), "workflows.evaluate"),
    **{name: f"workflows.{name}" for name in ("demo", "export", "fit", "inspect", "run", "train", "train_anatomy")},
    **dict.fromkeys(("add_model", "list_models", "open_model"), "workflows.models"),
    "predict": "workflows.outcome_model",
    "open_results": "workflows.results",
    "review": "editor.server",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'tumetry' has no attribute {name!r}")
    return getattr(import_module(f"tumetry.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
