"""Templates, and the way that numbers are shown in them."""

import math
from functools import cache, partial

import jinja2

from tumetry.core.version import __version__


def show(value: object, digits: int | None = None, signed: bool = False) -> str:
    """A number to about three figures, text as it is, and a dash for the unknown."""
    if value is None or isinstance(value, jinja2.Undefined) or (isinstance(value, float) and not math.isfinite(value)):
        return "–"
    if not isinstance(value, float):
        return str(value)
    if digits is None:
        digits = 0 if abs(value) >= 99.95 or value == 0 else 1 if abs(value) >= 9.995 else 2
    return f"{round(value, digits) + 0.0:{'+' * signed},.{digits}f}".replace("-", "−")


def show_p(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else show(value, 3)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("tumetry.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"show": show, "p": show_p, "signed": partial(show, signed=True)}
    environment.filters["figures"] = "{:.6g}".format
    environment.globals["version"] = __version__
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(**values)
