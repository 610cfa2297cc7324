"""Offering a file's plaintext to inspectors, none of which can fail it by crashing or hanging."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import entry_points

import structlog
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from sda_common.errors import SettingError, printable
from sda_common.findings import Finding, Inspector
from sda_common.settings import Settings
from verify.plug_ins import PlugIn, PlugInFailed

log = structlog.get_logger()

GROUP = "fega_sda.inspectors"

_BUILT_IN = ("verify.inspectors", "sda_common.formats.")


class InspectSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_INSPECT_")

    always: str = Field(
        "format,end_marker,double_encryption",
        description="The inspectors that see every file, separated by commas, or `none`.",
    )
    warn_only: str = Field(
        "", description="Findings that are not to reject a file, such as `end_marker_missing,encrypted_twice`."
    )
    timeout_seconds: float = Field(
        60, gt=0, description="How long a plug-in may take for one piece of a file, or for its findings."
    )


class Inspectors:
    """Those that are installed."""

    def __init__(self, settings: InspectSettings) -> None:
        self._installed = {point.name: point for point in entry_points(group=GROUP)}
        self._built_in = {
            name: each.load() for name, each in self._installed.items() if each.module.startswith(_BUILT_IN)
        }
        self._always = [name for name in _listed(settings.always) if name != "none"]
        self._warn_only = _listed(settings.warn_only)
        self._seconds = settings.timeout_seconds
        for name in self._always:
            if name not in self._installed:
                known = ", ".join(sorted(self._installed))
                raise SettingError(settings.variable("always"), f"{name} is not installed. These are: {known}")

    @contextmanager
    def begin(self, filepath: str, wanted: Sequence[str]) -> Iterator["Inspection"]:
        inspection = Inspection(self._warn_only)
        with ExitStack() as processes:
            for name in dict.fromkeys([*self._always, *wanted]):
                if (point := self._installed.get(name)) is None:
                    inspection.found.append(Finding("inspector_unknown", f"This node has no inspector {name}."))
                elif name in self._built_in:
                    inspection.running[name] = self._built_in[name](filepath)
                else:
                    plug_in = PlugIn(f"{point.module}:{point.attr}", filepath, self._seconds)
                    inspection.running[name] = processes.enter_context(closing(plug_in))
            yield inspection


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
        except Exception as error:
            reason = str(error) if isinstance(error, PlugInFailed) else type(error).__name__  # a text may quote content
            log.warning("an inspector failed", inspector=name, reason=printable(reason))
            self.running.pop(name, None)
            self.found.append(Finding("inspector_failed", f"The inspector {name} failed, so its check was not made."))

    def _tidied(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        for finding in findings:
            level = "warning" if finding.level == "error" and finding.code in self._warn_only else finding.level
            yield Finding(printable(finding.code[:64]), printable(finding.text), level)


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()
