import re
import shlex
from pathlib import Path

import click
from phantoms import command

from tumetry.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(
        r"```(sh|python)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), re.S
    ):
        if language == "sh":
            assert all(command(*shlex.split(line)[1:]).exit_code == 0 for line in code.splitlines())
        else:
            exec(code, {})
    assert "PMR SULpeak went from" in capsys.readouterr().out
    assert (tmp_path / "results/response.csv").read_bytes() == (tmp_path / "demo/response.csv").read_bytes()


def test_every_command_in_the_manual_is_one_that_the_program_takes():
    texts = [page.read_text(encoding="utf-8").replace("\\\n", "") for page in PAGES]
    lines = [line for text in texts for line in re.findall(r"^(?:    )?tumetry ([a-z-]+ .*)$", text, re.M)]
    for words in (shlex.split(line, comments=True) for line in lines if not line.startswith("turns")):
        chosen = main
        while isinstance(chosen, click.Group):
            chosen = chosen.commands[words.pop(0)]
        chosen.make_context("tumetry", words)
    assert len(lines) > 25


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)


def test_every_finding_is_documented():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'(?:Finding|Failure)\(\s*"(\w+)"', source))
    assert len(codes) > 50
    assert not codes - set(re.findall(r"`(\w+)`", (ROOT / "docs/findings.md").read_text(encoding="utf-8")))
