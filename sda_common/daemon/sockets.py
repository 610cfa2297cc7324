import socket

from pydantic import Field

from sda_common.errors import SettingError
from sda_common.settings import Settings


class ListenSettings(Settings):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int


def listen(settings: ListenSettings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise SettingError(settings.variable("port"), f"cannot listen on {settings.host}: {error}") from None
