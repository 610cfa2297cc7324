"""Reading settings from SDA_* variables. Each group of settings is declared beside the code that uses it."""

import difflib
import os
import re
import ssl
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Self, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import Field, FilePath, PrivateAttr, SecretStr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from sda_common.errors import SettingError, describe

LOOPBACK = ("127.0.0.1", "localhost", "::1")

# A further archive or backup has the settings of the first, with its number.
_NUMBERED = re.compile(r"(SDA_ARCHIVE_|SDA_BACKUP_)([2-9]|[1-9]\d+)_")
# For a Service named sda-api, Kubernetes sets SDA_API_SERVICE_HOST, SDA_API_PORT=tcp://ADDRESS:80 and the like.
_SET_BY_KUBERNETES = re.compile(
    r"""
      \w+_SERVICE_(HOST|PORT\w*)=
    | \w+_PORT_\d+_(TCP|UDP|SCTP)\w*=
    | \w+_PORT=(tcp|udp|sctp)://
    """,
    re.VERBOSE,
)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_", frozen=True, allow_inf_nan=False)

    _prefix: str = PrivateAttr("SDA_")

    @classmethod
    def load(cls, prefix: str | None = None, environment: Mapping[str, str] = os.environ) -> Self:
        """Read the group, or raise an error that names the variable and never shows its value."""
        prefix = prefix or cls.model_config["env_prefix"]
        source = EnvSettingsSource(cls, env_prefix=prefix)
        source.env_vars = {name.lower(): value for name, value in _given(environment).items()}
        try:
            settings = cls.model_validate(source() | cls._secrets_in_files(prefix, environment))
        except ValidationError as error:
            first = error.errors()[0]
            complaint = "is not set" if first["type"] == "missing" else first["msg"].removeprefix("Value error, ")
            raise SettingError(prefix + str(first["loc"][0]).upper(), complaint) from None
        settings._prefix = prefix
        settings.check()
        return settings

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, _: type[BaseSettings], init_settings: PydanticBaseSettingsSource, **__: PydanticBaseSettingsSource
    ) -> tuple[PydanticBaseSettingsSource]:
        return (init_settings,)  # load() decides which environment is read

    def check(self) -> None:
        """Refuse values that do not go together."""

    def variable(self, field: str) -> str:
        return self._prefix + field.upper()

    @classmethod
    def _secrets_in_files(cls, prefix: str, environment: Mapping[str, str]) -> dict[str, str]:
        secrets = {}
        for name, field in cls.model_fields.items():
            variable = prefix + name.upper()
            if is_secret(field) and (path := environment.get(f"{variable}_FILE")):
                if environment.get(variable):
                    raise SettingError(f"{variable}_FILE", f"set either this or {variable}, not both")
                try:
                    secrets[name] = read_secret(Path(path))
                except (OSError, UnicodeError) as error:
                    raise SettingError(f"{variable}_FILE", describe(error)) from None
        return secrets


S = TypeVar("S", bound=Settings)


def _given(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that somebody has set on purpose."""
    return {
        name: value for name, value in environment.items() if value and not _SET_BY_KUBERNETES.match(f"{name}={value}")
    }


def unknown_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Each SDA_* variable that no program of the node reads, with what to do about it."""
    known = (resources.files("sda_common") / "settings.txt").read_text().split()
    advice = {}
    for name in sorted(_given(environment)):
        numbered = _NUMBERED.match(name)
        of_the_first = name.replace(numbered[0], numbered[1], 1) if numbered else name
        if name.upper().startswith("SDA_") and of_the_first not in known:
            nearest = difflib.get_close_matches(of_the_first.upper(), known, n=1, cutoff=0.7)
            meant = [each.replace(numbered[1], numbered[0]) for each in nearest] if numbered else nearest
            advice[name] = f"Did you mean {meant[0]}?" if meant else "Remove it."
    return advice


def refuse_unknown_settings(environment: Mapping[str, str] = os.environ) -> None:
    """A misspelt name would otherwise leave its setting out without a word, such as the place for a second copy."""
    for name, advice in unknown_settings(environment).items():
        raise SettingError(name, f"is not a setting. {advice}")


def has_variable(name: str, environment: Mapping[str, str] = os.environ) -> bool:
    """Whether a secret is given, as itself or as a file."""
    return bool(environment.get(name) or environment.get(f"{name}_FILE"))


def read_secret(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig").rstrip("\n")


def is_private(url: str) -> bool:
    """Whether what is sent there stays out of others' sight."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)


def is_secret(field: FieldInfo) -> bool:
    return SecretStr in (field.annotation, *get_args(field.annotation))


class TlsSettings(Settings):
    """The part that every connection to a server shares. The server's certificate is always verified."""

    tls_ca: FilePath | None = Field(None, description="CA certificates (PEM) to trust instead of the system's.")
    tls_cert: FilePath | None = Field(None, description="Client certificate (PEM).")
    tls_key: FilePath | None = Field(None, description="The client certificate's key (PEM, no passphrase).")

    @property
    def uses_tls(self) -> bool:
        return True

    def check(self) -> None:
        given = [name for name in TlsSettings.model_fields if getattr(self, name)]
        if given and not self.uses_tls:
            raise SettingError(self.variable(given[0]), "is set, but the address asks for a connection without TLS")
        if self.tls_key and not self.tls_cert:
            raise SettingError(self.variable("tls_cert"), f"is needed with {self.variable('tls_key')}")
        if given:
            self.tls_context()

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.uses_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
        except OSError as error:
            raise SettingError(self.variable("tls_ca"), describe(error)) from None
        if self.tls_cert:
            try:
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
            except OSError as error:
                raise SettingError(self.variable("tls_cert"), f"does not load with its key: {error}") from None
        return context
