"""A storage that is never written to, whatever its mount or its login would allow."""

from collections.abc import Sequence
from typing import NoReturn

from sda_common.errors import Outage, SdaError
from sda_common.storage.wrapper import Wrapper


class ReadOnly(Wrapper):
    sample_keys: Sequence[str] = ()
    """Another system's archive has no identity. It counts as there while it holds any of these objects."""

    def check(self, *, writing: bool = False) -> None:
        self.storage.check()
        if self.sample_keys and not any(map(self.exists, self.sample_keys)):
            raise Outage(
                f"{self.location} lacks the bodies that were imported from it, and so seems not to be mounted."
            )

    def room(self) -> None:
        return None

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise SdaError(f"{self.location} is read-only.")

    write = write_mark = delete = delete_older_versions = recover = partials = abort = _refuse
