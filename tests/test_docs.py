"""The manual names what exists, and all of it."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from validator.cli import app
from validator.probe import checks

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_flags_and_links_exist(page):
    text = page.read_text("utf-8")
    for line in re.findall(r"^validator (.*)", "".join(re.findall(r"```sh\n(.*?)```", text, re.S)), re.M):
        name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        known = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line
    assert [link for link in re.findall(r"\]\(([^):#]+)[)#]", text) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_link_to_a_section_finds_its_heading(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\(([^):#]*)#([^)]+)\)", page.read_text("utf-8"))
    assert [link for link in links if link[1] not in anchors(page.parent / link[0] if link[0] else page)] == []


def test_every_check_and_feature_is_listed():
    text = (ROOT / "docs/checks.md").read_text("utf-8")
    assert [name for name in (*checks.CHECKS, *checks.features()) if f"`{name}`" not in text] == []


def test_the_readme_leads_to_every_page():
    text = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in text] == []


def test_the_pages_that_the_source_names_exist():
    sources = [path for folder in ("validator", "benchmarks", "scripts") for path in (ROOT / folder).rglob("*.py")]
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_architecture_names_every_package_and_only_files_that_exist():
    text, package = (ROOT / "docs/architecture.md").read_text("utf-8"), ROOT / "validator"
    assert [path.parent.name for path in package.glob("*/__init__.py") if f"`{path.parent.name}`" not in text] == []
    paths = re.findall(r"`([\w.]+/[\w./]*)`", text)
    assert [path for path in paths if not ((package / path).exists() or (ROOT / path).exists())] == []
