"""Where things are kept: a user's upload in the inbox, and a file's body in the archive."""

import re
import secrets
from contextlib import suppress
from typing import Literal
from uuid import UUID

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from sda_common.settings import Settings
from sda_common.storage.spellings import composed

UNFINISHED = ".sda-unfinished"
"""Our SFTP server keeps an upload in a hidden folder of this name until it is closed."""

_TEMPORARY = re.compile(
    r"""
      /\.[^/]+\.[a-zA-Z0-9]{6}$       # rsync
    | /\.(~tmp~|rsync-partial)/       # rsync --delay-updates and --partial-dir
    | \.(filepart|part|partial)$      # WinSCP, FileZilla, rclone
    | /\.sda-unfinished/              # our SFTP server
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SET_ASIDE = re.compile(
    r"""
      /\.sda-deleting-[0-9a-f]{32}$   # an upload that the node has moved aside to delete it
    | /\.nfs[0-9a-f]+$                # NFS, for a removed file that is still open
    """,
    re.VERBOSE | re.IGNORECASE,
)


class InboxLayout(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_LAYOUT_")

    style: Literal["localega", "sda", "sda-sftp"] = Field(
        "localega",
        description="`localega`: user `a@b.org` has the folder `a@b.org`. "
        "`sda`: the folder is `a_b.org`, and a path may already start with it. "
        "`sda-sftp`: the folder is `a@b.org`, and a path may already start with it.",
    )
    prefix: str = Field(
        "",
        pattern="^[^/]*$",
        description="Text before each user's folder, such as `p11-`. A path may start with that folder.",
    )

    def path_of(self, user: str, filepath: str) -> str:
        """The upload's key in the inbox. Raises ValueError unless that is inside the user's own folder."""
        folder = self.folder_of(user)
        names = [name for name in filepath.split("/") if name not in ("", ".")]
        if len(names) > 1 and self._is_folder_of(user, names[0]):
            del names[0]
        if ".." in names or not names:
            raise ValueError("the path does not name a file inside the user's inbox folder")
        return composed("/".join([folder, *names]))

    def path_or_none(self, user: str, filepath: str) -> str | None:
        with suppress(ValueError):
            return self.path_of(user, filepath)
        return None

    def folder_of(self, user: str) -> str:
        folder = self.prefix + self._spelling_of(user)
        if "/" in user or folder.startswith("."):
            raise ValueError("the user name cannot be that of an inbox folder")
        return folder

    def upload_at(self, inbox_path: str) -> tuple[str, str] | None:
        """The user and filepath that lead to a key, or None if it is in nobody's folder."""
        folder, _, rest = inbox_path.partition("/")
        user = folder.removeprefix(self.prefix)
        for filepath in (rest, inbox_path):
            if user and self.path_or_none(user, filepath) == inbox_path:
                return user, filepath
        return None

    def _is_folder_of(self, user: str, first_name: str) -> bool:
        """Whether a path that starts with this name repeats the user's folder, rather than name one inside it."""
        if self.style == "localega":
            return bool(self.prefix) and composed(first_name) == composed(self.folder_of(user))
        return composed(first_name) in (composed(self._spelling_of(user)), composed(self.folder_of(user)))

    def _spelling_of(self, user: str) -> str:
        return user.replace("@", "_") if self.style == "sda" else user


def is_temporary(path: str) -> bool:
    """Whether a client is still to give the file its real name."""
    return bool(_TEMPORARY.search(path)) or is_set_aside(path)


def is_set_aside(path: str) -> bool:
    """Whether it is the name of a file that is on its way out."""
    return bool(_SET_ASIDE.search(path))


def body_prefix(file_id: UUID) -> str:
    """What the key of each copy of a file's body starts with. The first folder keeps any one folder small."""
    return f"{file_id.hex[:3]}/{file_id}"


def new_body_key(file_id: UUID) -> str:
    """A key that has never been used, so that neither writing nor deleting it can touch another attempt's copy."""
    return f"{body_prefix(file_id)}.{secrets.token_hex(8)}"


def file_id_of(key: str) -> UUID | None:
    """None for a key in the archive that is not one of ours."""
    prefix = key.partition(".")[0]
    with suppress(ValueError):
        if body_prefix(file_id := UUID(prefix.partition("/")[2])) == prefix:
            return file_id
    return None
