"""Running the commands of the manual's pages."""

import asyncio
import os
import re
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent

from tests.harness.commands import ROOT
from tests.harness.waiting import SECONDS_FOR_HEAVY_WORK

DOCS = ROOT / "docs"


def _blocks_in(text, language):
    return [dedent(block) for block in re.findall(f"```{language}\n(.*?) *```", text, re.DOTALL)]


def blocks(page, language):
    return _blocks_in((DOCS / page).read_text(), language)


def commands_of(page):
    """The shell commands under each heading that has any."""
    sections = (section.partition("\n") for section in re.split("(?m)^##? ", (DOCS / page).read_text()))
    return {heading: "".join(found) for heading, _, text in sections if (found := _blocks_in(text, "sh"))}


@dataclass
class Reader:
    """Types a page's commands into a shell, with real names in the place of the examples."""

    page: str
    folder: Path
    environment: dict[str, str]
    names: dict[str, object]
    done: set[str] = field(default_factory=set)

    async def start(self, heading):
        self.done.add(heading)
        return await self._shell(f"exec {self._script(heading)}")

    async def run(self, heading, *, worst_status=0, stdin=b""):
        """The output. A command may exit with 1 only if `worst_status` says so."""
        self.done.add(heading)
        process = await self._shell(f"trap '[ $? -le {worst_status} ] || exit 9' ERR\n{self._script(heading)}true")
        output = (await asyncio.wait_for(process.communicate(stdin), SECONDS_FOR_HEAVY_WORK))[0].decode()
        assert process.returncode == 0, output
        return output

    def leave_out(self, *headings):
        self.done.update(headings)

    def _script(self, heading):
        script = commands_of(self.page)[heading]
        for example, real in self.names.items():
            script = script.replace(example, str(real))
        return script

    async def _shell(self, script):
        path = f"{Path(sys.executable).parent}:{self.environment.get('PATH', '')}:{os.environ['PATH']}"
        return await asyncio.create_subprocess_exec(
            *("bash", "-o", "pipefail", "-c", script),
            cwd=self.folder,
            env=self.environment | {"PATH": path, "COLUMNS": "200"},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,  # so that a prompt for a password reads standard input, and not our terminal
        )


@contextmanager
def following(page, folder, environment, names=None):
    """The test fails unless it has dealt with every heading that has commands."""
    yield (reader := Reader(page, folder, dict(environment), dict(names or {})))
    assert reader.done == commands_of(page).keys()
