from collections.abc import Mapping
from pathlib import Path

from pydantic import Field, HttpUrl, SecretStr

from sda_common.errors import SettingError
from sda_common.settings import TlsSettings
from sda_common.storage.names import WITH_COPIES, prefix_of, role_of


class StorageSettings(TlsSettings):
    location: str = Field(description="An absolute folder, or `s3://BUCKET[/PREFIX]`. `sda storage prepare` marks it.")
    reserve_mib: int = Field(1, ge=1, description="A folder counts as full when less than this would stay free.")
    s3_endpoint: HttpUrl | None = Field(None, description="The S3 server's URL. Leave it out for AWS.")
    s3_region: str = Field("us-east-1", description="The bucket's region.")
    s3_access_key: SecretStr | None = Field(None, description="Leave both keys out to use the AWS SDK's own sources.")
    s3_secret_key: SecretStr | None = Field(None, description="The access key's secret.")

    @property
    def is_s3(self) -> bool:
        return self.location.startswith("s3://")

    @property
    def server(self) -> str | None:
        """The S3 server's URL."""
        return str(self.s3_endpoint or f"https://s3.{self.s3_region}.amazonaws.com").rstrip("/") if self.is_s3 else None

    @property
    def uses_tls(self) -> bool:
        return self.is_s3 and (self.s3_endpoint is None or self.s3_endpoint.scheme == "https")

    def overlaps(self, prefix: str, environment: Mapping[str, str]) -> bool:
        """Whether another storage is in the same place, or one of the two is inside the other."""
        ours, theirs = Path(self.location), Path(environment[f"{prefix}LOCATION"])
        if self.is_s3:
            endpoint = environment.get(f"{prefix}S3_ENDPOINT")
            if self.s3_endpoint != (HttpUrl(endpoint) if endpoint else None):
                return False
        elif ours.exists() and theirs.exists() and ours.samefile(theirs):  # one volume, mounted twice
            return True
        return ours.is_relative_to(theirs) or theirs.is_relative_to(ours)

    def check(self) -> None:
        if not self.is_s3 and not Path(self.location).is_absolute():
            raise SettingError(self.variable("location"), "must be an absolute folder or s3://BUCKET[/PREFIX]")
        if bool(self.s3_access_key) != bool(self.s3_secret_key):
            raise SettingError(self.variable("s3_secret_key"), f"goes together with {self.variable('s3_access_key')}")
        super().check()


class ArchiveSettings(StorageSettings):
    """Of an archive or a backup."""

    read_only: bool = Field(False, description="With `true`, the node writes, marks and deletes nothing there.")
    max_gb: float | None = Field(
        None, gt=0, le=10**9, description="The most that the node's copies there may add up to."
    )

    @property
    def max_bytes(self) -> int | None:
        return None if self.max_gb is None else round(self.max_gb * 1e9)


def settings_of(name: str, environment: Mapping[str, str]) -> StorageSettings:
    group = ArchiveSettings if role_of(name) in WITH_COPIES else StorageSettings
    return group.load(prefix_of(name), environment)
