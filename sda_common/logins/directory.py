"""Central EGA's user directory."""

import asyncio
from contextlib import suppress
from urllib.parse import quote

import aiohttp
import bcrypt
from cachetools import TTLCache
from passlib.context import CryptContext
from pydantic import AliasChoices, BaseModel, Field, SecretStr, ValidationError
from pydantic_settings import SettingsConfigDict

from sda_common.errors import Outage
from sda_common.settings import TlsSettings

_BCRYPT_BYTES = 72
_CRYPT = CryptContext(["md5_crypt", "sha256_crypt", "sha512_crypt"])


class DirectorySettings(TlsSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_DIRECTORY_")

    url: str = Field(
        pattern=r"^https?://[^/@]+/.*\{user\}",
        description="A user's address, such as `https://HOST/username/{user}` or `https://HOST/{user}?idType=username`.",
    )
    user: str = Field(description="The node's login there.")
    password: SecretStr = Field(description="Its password.")
    cache_seconds: float = Field(
        60, gt=0, description="How long to cache a user's record. A revoked login works until then."
    )

    @property
    def uses_tls(self) -> bool:
        return self.url.startswith("https:")


class Account(BaseModel):
    username: str
    password_hash: SecretStr | None = Field(None, alias="passwordHash")
    public_keys: list[str] | str | None = Field(None, validation_alias=AliasChoices("sshPublicKeys", "sshPublicKey"))

    def has_password(self, password: str) -> bool:
        """Blocks for as long as the hash is meant to."""
        hashed = self.password_hash.get_secret_value() if self.password_hash else ""
        with suppress(ValueError):  # a locked account has no valid hash
            if _CRYPT.identify(hashed):
                return bool(_CRYPT.verify(password, hashed))
            return bcrypt.checkpw(password.encode()[:_BCRYPT_BYTES], hashed.encode())
        return False

    @property
    def ssh_keys(self) -> list[str]:
        return self.public_keys.splitlines() if isinstance(self.public_keys, str) else self.public_keys or []


class Directory:
    def __init__(self, settings: DirectorySettings) -> None:
        self.settings = settings
        self._known: TTLCache[str, Account | None] = TTLCache(10_000, settings.cache_seconds)
        self._asking = asyncio.Semaphore(4)

    async def account_of(self, name: str) -> Account | None:
        with suppress(KeyError):
            return self._known[name]
        async with self._asking:
            self._known[name] = account = await self._ask(name)
        return account

    async def check(self) -> None:
        """Raises Outage unless the directory takes the node's login, and can say that a user is unknown."""
        await self._ask("no-such-user")

    async def _ask(self, name: str) -> Account | None:
        settings = self.settings
        login = aiohttp.encode_basic_auth(settings.user, settings.password.get_secret_value())
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), headers={"Authorization": login}) as http,
                http.get(
                    settings.url.replace("{user}", quote(name, safe="")),
                    ssl=settings.tls_context() or True,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status not in (200, 404):
                    raise Outage(f"the user directory answered {response.status}")
                return Account.model_validate_json(await response.read()) if response.ok else None
        except ValidationError:  # its text would quote the password hash
            raise Outage("the user directory's answer is not a user") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Outage(f"cannot reach the user directory: {type(error).__name__}") from error
