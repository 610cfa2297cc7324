"""What `sda login` keeps, as the settings that it stands in for."""

import json
from pathlib import Path

import platformdirs

from sda.output_file import write_private
from sda_common.errors import SdaError


def path() -> Path:
    return platformdirs.user_config_path("sda") / "login.json"


def read() -> dict[str, str]:
    """Empty if nobody has logged in."""
    try:
        return dict(json.loads(path().read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise SdaError(f"{path()} is damaged. Remove it, and run `sda login`.") from None


def write(settings: dict[str, str]) -> None:
    path().parent.mkdir(0o700, parents=True, exist_ok=True)
    write_private(path(), json.dumps(settings, indent=2))
