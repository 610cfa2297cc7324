"""Offering a file's plaintext to inspectors, none of which can fail it by crashing."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from itertools import islice

import structlog
from pydantic import Field, TypeAdapter
from pydantic_settings import SettingsConfigDict

from sda_common.errors import SettingError, printable
from sda_common.findings import Finding, Inspector
from sda_common.settings import Settings

log = structlog.get_logger()

GROUP = "fega_sda.inspectors"

_MOST_FINDINGS, _LONGEST_TEXT = 20, 500
_FINDING = TypeAdapter(Finding)


class InspectSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_INSPECT_")

    always: str = Field(
        "format,end_marker,double_encryption",
        description="The inspectors that see every file, separated by commas, or `none`.",
    )
    warn_only: str = Field(
        "", description="Findings that are not to reject a file, such as `end_marker_missing,encrypted_twice`."
    )


class Inspectors:
    """Those that are installed."""

    def __init__(self, settings: InspectSettings) -> None:
        self._installed = {point.name: point for point in entry_points(group=GROUP)}
        self._always = [name for name in _listed(settings.always) if name != "none"]
        self.warn_only = _listed(settings.warn_only)
        for name in self._always:
            if name not in self._installed:
                known = ", ".join(sorted(self._installed))
                raise SettingError(settings.variable("always"), f"{name} is not installed. These are: {known}")

    def begin(self, filepath: str, wanted: Sequence[str]) -> "Inspection":
        inspection = Inspection(self.warn_only)
        for name in dict.fromkeys([*self._always, *wanted]):
            if name in self._installed:
                with inspection.containing(name):
                    inspection.running[name] = self._installed[name].load()(filepath)
            else:
                inspection.found.append(Finding("inspector_unknown", f"This node has no inspector {name}."))
        return inspection


class Inspection:
    def __init__(self, warn_only: Sequence[str] = ()) -> None:
        self.running: dict[str, Inspector] = {}
        self.found: list[Finding] = []
        self._warn_only = warn_only

    def feed(self, plaintext: memoryview) -> None:
        for name, inspector in list(self.running.items()):
            with self.containing(name):
                inspector.feed(plaintext.toreadonly())

    def end(self) -> list[Finding]:
        for name, inspector in list(self.running.items()):
            with self.containing(name):
                self.found += list(self._tidied(inspector.findings()))
        return self.found

    @contextmanager
    def containing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            log.warning(
                "an inspector crashed", inspector=name, error=type(error).__name__
            )  # its text may quote content
            self.running.pop(name, None)
            self.found.append(Finding("inspector_failed", f"The inspector {name} failed, so its check was not made."))

    def _tidied(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        for given in islice(findings, _MOST_FINDINGS):
            finding = _FINDING.validate_python(vars(given))
            level = "warning" if finding.level == "error" and finding.code in self._warn_only else finding.level
            yield Finding(printable(finding.code[:64]), printable(finding.text[:_LONGEST_TEXT]), level)


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()
