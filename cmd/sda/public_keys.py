from pydantic import Field, FilePath

from sda_common.settings import Settings


class PublicKeySettings(Settings):
    public_key: FilePath = Field(description="The node's public key, which `sda inbox put` encrypts for.")
