"""What a submitter sends."""

import codecs
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.dataclasses import dataclass
from pydantic_core import from_json

from sda_common import pipeline
from sda_common.central.messages import FilePath, User
from sda_common.errors import SdaError, complaint
from sda_common.json_limits import require_within_limits, with_known_fields

MAX_FILES = 100_000
MAX_BYTES = 32 * 2**20
_MOST_VALUES = 9 * MAX_FILES
_FIELDS_OF_A_FILE = ("filepath", "sha256", "md5")

_lowered = BeforeValidator(lambda text: text.strip().lower() or None if isinstance(text, str) else text)


@dataclass(slots=True, config=ConfigDict(extra="forbid"))  # a model would take ten times the memory
class Submitted:
    """A file in the inbox, or a zip or tar of such files. The checksums are of what was uploaded."""

    filepath: FilePath
    sha256: Annotated[Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None, _lowered] = None
    md5: Annotated[Annotated[str, Field(pattern="^[0-9a-f]{32}$")] | None, _lowered] = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"filepath": given} if isinstance(given, str) else with_known_fields(_FIELDS_OF_A_FILE, given)


class Submission(BaseModel):
    """One file can also be given by its fields, in place of `files`. In the list, a file can be just its path."""

    model_config = ConfigDict(extra="forbid")

    user: User | None = Field(None, description="Whose files they are. A submitter's token implies it.")
    files: list[Submitted] = Field(min_length=1, max_length=MAX_FILES, fail_fast=True)
    inspectors: list[Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]] = Field(
        [], max_length=32, fail_fast=True, description="To run beside the node's own."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_one_file(cls, given: Any) -> Any:
        if isinstance(given, dict) and "filepath" in given and "files" not in given:
            file = {name: value for name, value in given.items() if name in _FIELDS_OF_A_FILE}
            given = {name: value for name, value in given.items() if name not in file} | {"files": [file]}
        return with_known_fields(cls.model_fields, given)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate(from_json(body.removeprefix(codecs.BOM_UTF8), cache_strings="keys"))
        except ValidationError as error:
            raise InvalidSubmission(complaint(error)) from None
        except ValueError as error:
            raise InvalidSubmission(f"Invalid JSON: {error}") from None

    @classmethod
    def parse_new(cls, body: bytes) -> Self:
        """One that is stored already is not held to the limits of today."""
        try:
            require_within_limits(body, _MOST_VALUES, most_mib_with_emoji=12)
        except ValueError as error:
            raise InvalidSubmission(f"{error}. Submit at most {MAX_FILES:,} files at a time.") from None
        return cls.parse(body)


def with_tasks(entries: str) -> str:
    """SQL that runs a statement on `job_entries`, and has the inbox daemon take up each of its rows."""
    return f"""
        WITH entries AS ({entries} RETURNING id, job_id, inbox_path)
        INSERT INTO tasks (kind, owner, subject, inbox_path)
        SELECT '{pipeline.JOB_ENTRY.name}', job_id::text, id::text, inbox_path FROM entries ORDER BY id
    """


class InvalidSubmission(SdaError):
    def __init__(self, why: str) -> None:
        super().__init__(f"The submission is invalid: {why}")
