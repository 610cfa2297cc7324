import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from urllib.parse import quote, urljoin

from aiohttp import encode_basic_auth
from yarl import URL

from collector.partners import Partner, Remote
from sda_common.concurrency import checkpoint
from sda_common.errors import Outage, SdaError, describe
from sda_common.settings import is_private
from sda_common.sources import Source
from sda_common.storage.base import CHUNK_SIZE, Changed, Chunks, Entry, Listing, Missing

_MOST_REDIRECTS = 5


class Connection(Partner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._opener = urllib.request.OpenerDirector()  # a bare one, which follows no redirect by itself
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=source.ca_file)))
        self._authorization = source.token and f"Bearer {source.token.read().strip()}"
        if self._authorization and not (self._authorization.isascii() and self._authorization.isprintable()):
            raise SdaError("The token must be one line of ASCII.")  # the library's error would quote it
        if source.password:
            self._authorization = encode_basic_auth(source.login or source.address.user or "", source.password.read())

    def scan(self) -> Listing:
        raise SdaError("HTTPS has no listing.")

    @contextmanager
    def open(self, location: str) -> Iterator[Remote]:
        with self.get(location) as response:  # not HEAD, which a signed URL does not allow
            yield _File(self, location, response, _entry(response))

    def close(self) -> None:
        """No connection is kept between requests."""

    def locate(self, reference: str, base: str) -> str:
        source = self.source
        base = base or (source.url.partition("?")[0].rstrip("/") + "/" if reference else source.url)
        url = URL(quote(urljoin(base, reference), safe="%/:?#[]@!$&'()*+,;=~"), encoded=True)
        is_listed = not {url.host, f"{url.host}:{url.port}"}.isdisjoint(map(str.lower, source.other_hosts))
        if not is_private(str(url)) or not (is_listed or self._is_own(url)):
            raise SdaError(f"{url.scheme}://{url.host}:{url.port} is neither the source's own host nor in other_hosts")
        return str(url.with_user(None).with_fragment(None))

    def beside(self, path: str, base: str) -> str:
        return self.locate(f"./{quote(path)}", base)

    def get(self, location: str, headers: dict[str, str] | None = None) -> HTTPResponse:
        """No error names the URL, which may hold a token."""
        for _ in range(_MOST_REDIRECTS + 1):
            request = urllib.request.Request(location, headers=headers or {})
            if self._authorization and self._is_own(URL(location)):
                request.add_header("Authorization", self._authorization)
            with _cut_is_an_outage():
                response: HTTPResponse = self._opener.open(request, timeout=60)
            if response.status in (200, 206):
                return response
            response.close()
            if response.status not in (301, 302, 303, 307, 308):
                kind = (
                    Missing
                    if response.status == 404
                    else Outage
                    if response.status in (429, 502, 503, 504)
                    else SdaError
                )
                raise kind(f"the partner's server answered {response.status}")
            location = self.locate(response.headers.get("Location", ""), location)
        raise SdaError(f"the partner's server redirects more than {_MOST_REDIRECTS} times")

    def _is_own(self, url: URL) -> bool:
        own = self.source.address
        return (url.scheme, (url.host or "").lower(), url.port) == (own.scheme, own.host, own.port)


@dataclass
class _File:
    connection: Connection
    location: str
    response: HTTPResponse
    entry: Entry

    def chunks(self, begin: int) -> Chunks:
        manifest = self.connection.source.manifest
        rest = self.connection.get(self.location, {"Range": f"bytes={begin}-"}) if begin else self.response
        with rest, _cut_is_an_outage():
            if _entry(rest).version != self.entry.version and not (manifest and manifest.checksum):
                raise Changed(self.entry.key)
            if rest.status == 206 and not rest.headers.get("Content-Range", "").startswith(f"bytes {begin}-"):
                raise SdaError("the partner's server sent another part than the one that was asked for")
            skip = 0 if rest.status == 206 else begin  # a server that cannot resume starts over
            while data := rest.read(CHUNK_SIZE // 4):
                checkpoint()
                if len(data) > skip:
                    yield memoryview(data)[skip:]
                skip = max(skip - len(data), 0)
            if rest.length:
                raise Outage("the transfer was cut")


def _entry(response: HTTPResponse) -> Entry:
    version = response.headers.get("ETag") or response.headers.get("Last-Modified") or ""
    return Entry("the file", -1 if response.length is None else response.length, 0, version)


@contextmanager
def _cut_is_an_outage() -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException) as error:
        raise Outage(f"cannot reach the partner's server: {describe(error)}") from error
