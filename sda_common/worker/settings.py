from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sda_common.settings import Settings


class DaemonSettings(Settings):
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = Field(
        "info", description="`debug`, `info`, `warning` or `error`."
    )
    http_host: str = Field("127.0.0.1", description="The address of `/live`, `/ready` and `/metrics`.")
    http_port: int = Field(8080, ge=0, le=65535, description="Their port. With 0, a free one is chosen and logged.")
    concurrency: int | None = Field(
        None,
        ge=1,
        le=256,
        description="How many files of over 16 MiB each step works on at once. Smaller ones go beside them, "
        "in batches. By default twice the cores that the container may use "
        "and at least 4, or as many as fit in SDA_MEMORY_MIB if that is fewer.",
    )
    memory_mib: int = Field(1024, ge=128, description="The memory that the default concurrency has to fit in.")
    lease_seconds: float = Field(20, ge=1, description="How long a silent worker keeps a task before another takes it.")
    drain_seconds: float = Field(20, ge=0, description="How long running tasks get after SIGTERM to finish.")
    max_attempts: int = Field(
        5, ge=1, description="How often a task may fail, or its worker die, before it becomes a dead letter."
    )
    retry_seconds: float = Field(
        5, gt=0, description="The wait after a first failure. Each next one is 4 times longer, up to an hour."
    )

    @property
    def lease(self) -> timedelta:
        return timedelta(seconds=self.lease_seconds)
