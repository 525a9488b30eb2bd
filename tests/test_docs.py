"""The manual says what the program does."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from kram_cli.cli.app import app
from kram_cli.erasers.methods import KERNELS, METHODS, flag
from kram_cli.erasers.stages import Stage

ROOT = Path(__file__).parents[1]
FILES = ROOT / "README.md", ROOT / "benchmarks/README.md", *ROOT.glob("docs/*.md")
PAGES = {path: path.read_text(encoding="utf-8") for path in FILES}
COMMANDS = typer.main.get_command(app).commands


def page(name):
    return PAGES[ROOT / "docs" / name]


def tabled_options(heading):
    section = page("commands.md").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = (line.split("|")[1] for line in section.splitlines() if line.startswith("|"))
    return {option for cell in cells for option in re.findall(r"`(--?[a-z-]+)", cell)}


def options_of(name):
    return [p.opts for p in COMMANDS[name].params if p.opts[0].startswith("-")]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_options_are_those_documented(kram, name):
    real, own = {max(opts, key=len) for opts in options_of(name)}, tabled_options(name)
    assert own <= real <= own | tabled_options("Shared options")
    assert f"Example: kram {name}" in kram(name, "--help").out


def test_every_shared_option_exists():
    real = {option for name in COMMANDS for opts in options_of(name) for option in opts}
    assert tabled_options("Shared options") <= real


def test_the_example_commands_use_real_options():
    code = "\n".join(block for text in PAGES.values() for block in text.split("```")[1::2])
    lines = re.findall(r"^(?:\$ )?kram ([a-z]+ .*?)(?:\\|#.*)?$", code, re.M)
    assert len(lines) > 10
    for name, *words in map(shlex.split, lines):
        real = {option for opts in options_of(name) for option in opts}
        assert {word for word in words if re.match("--?[a-z]", word)} <= real, (name, words)


def test_no_code_block_is_empty():
    assert [p.name for p, text in PAGES.items() if re.search(r"^```\w*\s+```$", text, re.M)] == []


def test_each_method_is_listed_with_the_options_it_takes():
    for name, method in METHODS.items():
        (row,) = re.findall(rf"^\| `{name}` \|.*\| (.*) \|$", page("method.md"), re.M)
        assert set(re.findall(r"--[a-z-]+", row)) == set(map(flag, method.defaults))
    assert all(f"`{kernel}`" in page("method.md") for kernel in KERNELS)
    assert all(f"`{stage}`" in page("model-format.md") for stage in Stage.kinds)


def test_no_table_runs_into_another():
    for path, text in PAGES.items():
        assert not re.search(r"^\|.*\n\|.*\n\| ---", text, re.M), path


def test_links_lead_somewhere():
    links = [
        (p, *link) for p, t in PAGES.items() for link in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", t)
    ]
    assert links
    for source, name, anchor in links:
        target = (source.parent / name).resolve() if name else source
        assert target.exists(), (source, name)
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page("api.md"), re.S)[1], {})
    assert capsys.readouterr().out.startswith("pass")
