import re
from importlib.metadata import distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def required(name):
    wanted = map(Requirement, distribution(name).requires or ())
    return [need for need in wanted if not need.marker or need.marker.evaluate({"extra": ""})]


def test_nothing_that_a_plain_install_brings_is_under_the_gpl():
    todo, seen = ["tumetry"], set()
    while todo:
        seen.add(name := todo.pop())
        todo += {canonicalize_name(need.name) for need in required(name)} - seen
        told = distribution(name).metadata
        # A long licence text may quote the GPL for a compiler's runtime, so only its title counts.
        terms = [*told.get_all("Classifier", ()), told.get("License-Expression", ""), told.get("License", "")[:80]]
        assert not re.search(r"\bA?GPL|GNU (Affero )?General", " ".join(terms)), name
    assert {"numpy", "highdicom", "pyjpegls"} < seen and "torch" not in seen


def test_every_dependency_has_a_lower_bound():
    assert all(">=" in str(need.specifier) for need in required("tumetry"))
