import os
import re

from docs import generate
from sda_common.daemon.sockets import ListenSettings
from sda_common.settings import Settings, TlsSettings
from tests.harness.commands import ROOT
from tests.harness.manual import DOCS, commands_of, following

PAGES = [str(path.relative_to(DOCS)) for path in DOCS.rglob("*.md")]


def descendants(kind):
    return {each for child in kind.__subclasses__() for each in (child, *descendants(child))}


def test_generated_pages_are_current():
    assert [path.name for path, text in generate.pages().items() if path.read_text() != text] == [], "run make docs"


def test_every_group_of_settings_is_in_the_reference():
    assert descendants(Settings) - {ListenSettings, TlsSettings} == {group for _, _, group, _ in generate.SETTINGS}


def anchors_in(page):
    headings = re.findall("(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_page_and_its_heading():
    broken = []
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS.rglob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_index_has_every_page():
    index = (DOCS / "README.md").read_text()
    assert [page for page in PAGES if f"({page})" not in index] == ["README.md"]


def test_a_test_follows_each_quickstart_and_how_to():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    with_commands = {page for page in PAGES if commands_of(page) and not page.startswith("reference/")}
    unfollowed = {page for page in with_commands if not re.search(rf'(following|commands_of)\(\s*"{page}"', tests)}
    assert unfollowed == {"installer/shell.md"}  # all its commands need pods that run


async def test_a_developer_can_run_one_test():
    with following("developing.md", ROOT, os.environ, {".venv/bin/pytest": "pytest -q --collect-only"}) as reader:
        assert "test_accessions.py::" in await reader.run("Run one test")
