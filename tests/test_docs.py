import re

from docs import generate
from sda_common.daemon.sockets import ListenSettings
from sda_common.settings import Settings, TlsSettings
from tests.harness.commands import ROOT


def descendants(kind):
    return {each for child in kind.__subclasses__() for each in (child, *descendants(child))}


def test_generated_pages_are_current():
    assert [path.name for path, text in generate.pages().items() if path.read_text() != text] == [], "run make docs"


def test_every_group_of_settings_is_in_the_reference():
    assert descendants(Settings) - {ListenSettings, TlsSettings} == {group for _, _, group, _ in generate.SETTINGS}


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *generate.FOLDER.glob("*.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
