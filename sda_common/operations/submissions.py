"""What a submitter sends."""

import codecs
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sda_common.errors import SdaError, complaint
from sda_common.messaging.messages import FilePath, User

MAX_FILES = 100_000
MAX_BYTES = 64 * 2**20

_lowered = BeforeValidator(lambda text: text.strip().lower() or None if isinstance(text, str) else text)


class Submitted(BaseModel):
    """A file in the inbox, or a zip or tar of such files. The checksums are of what was uploaded."""

    model_config = ConfigDict(extra="forbid")

    filepath: FilePath
    sha256: Annotated[Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None, _lowered] = None
    md5: Annotated[Annotated[str, Field(pattern="^[0-9a-f]{32}$")] | None, _lowered] = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"filepath": given} if isinstance(given, str) else given


class Submission(BaseModel):
    """One file can also be given by its fields, in place of `files`. In the list, a file can be just its path."""

    model_config = ConfigDict(extra="forbid")

    user: User | None = Field(None, description="Whose files they are. A submitter's token implies it.")
    files: list[Submitted] = Field(min_length=1, max_length=MAX_FILES, fail_fast=True)
    inspectors: list[Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]] = Field(
        [], max_length=32, description="To run beside the node's own."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_one_file(cls, given: Any) -> Any:
        if isinstance(given, dict) and "filepath" in given and "files" not in given:
            file = {name: value for name, value in given.items() if name in Submitted.model_fields}
            return {name: value for name, value in given.items() if name not in file} | {"files": [file]}
        return given

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
        except ValidationError as error:
            raise InvalidSubmission(f"The submission is invalid: {complaint(error)}") from None


class InvalidSubmission(SdaError):
    pass
