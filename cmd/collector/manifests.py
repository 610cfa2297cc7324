"""A partner's own list of its files, in JSON or CSV."""

import base64
import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import jsonpath
from cryptography.exceptions import InvalidSignature

from collector.partners import Offer, Partner
from sda_common import tables
from sda_common.central.messages import Checksums
from sda_common.errors import SdaError
from sda_common.json_limits import require_within_limits
from sda_common.sources import Manifest
from sda_common.storage.base import Missing

_LARGEST, _MOST_PAGES, _MOST_FILES = 64 * 2**20, 10_000, 200_000
_MOST_VALUES = 1_500_000
_CHECKSUM = re.compile(r"(?:sha-?256:)?(?P<sha256>[0-9a-f]{64})|(?:md5:)?(?P<md5>[0-9a-f]{32})")
_SIZE = re.compile(r"(\d{1,3}(?:[.,'\s]\d{3}){1,5}|\d{1,18})(?:[.,]00?)?")


@dataclass(frozen=True)
class Page:
    location: str
    body: bytes
    signature: bytes | None


class Pages:
    def __init__(self, partner: Partner, manifest: Manifest) -> None:
        self._partner, self._manifest = partner, manifest
        self._next: str | None = partner.locate(manifest.at, "")
        self._seen: set[str] = set()
        self._size = 0
        self._room = _MOST_FILES
        self._where = {
            name: where for name in ("path", "url", "checksum", "size") if (where := getattr(manifest, name))
        }

    def fetch_next(self) -> Page | None:
        if (location := self._next) is None:
            return None
        if location in self._seen or len(self._seen) >= _MOST_PAGES:
            raise SdaError(f"The manifest's pages go in a circle, or are more than {_MOST_PAGES:,}.")
        self._seen.add(location)
        self._next, signature = None, None
        if self._manifest.signer:
            path, mark, query = location.partition("?")
            with suppress(Missing):
                signature = self._read(path + self._manifest.signature_suffix + mark + query)
        return Page(location, self._read(location), signature)

    def offers_in(self, page: Page) -> list[Offer]:
        self._require_signature(page)
        with tables.reading("manifest"):
            rows = self._rows_in_json(page) if self._manifest.files else self._rows_in_table(page)
            offers = [self._offer(row, number, page) for number, row in enumerate(islice(rows, self._room + 1), 1)]
        self._room -= len(offers)
        if self._room < 0:
            raise SdaError(f"The manifest has more than the limit of {_MOST_FILES:,} files.")
        return offers

    def _read(self, location: str) -> bytes:
        body = bytearray()
        with self._partner.open(location) as remote:
            for chunk in remote.chunks(0):
                body += chunk
                self._size += len(chunk)
                if self._size > _LARGEST:
                    raise SdaError("The manifest is larger than the limit of 64 MiB.")
        return bytes(body)

    def _require_signature(self, page: Page) -> None:
        if not (signer := self._manifest.signer):
            return
        if page.signature is None:
            raise SdaError("The manifest's signature is missing.")
        try:
            signer.verify(page.signature if len(page.signature) == 64 else base64.b64decode(page.signature), page.body)
        except (InvalidSignature, ValueError):
            raise SdaError("The manifest's signature is not that of signed_by.") from None

    def _rows_in_json(self, page: Page) -> Iterator[Mapping[str, str]]:
        require_within_limits(page.body, _MOST_VALUES, most_mib_with_emoji=12)
        document, files = json.loads(page.body), self._manifest.files or ""
        # The list itself, as in $.files, may be empty. Nothing at all means that the partner's format has changed.
        if not _found(files.removesuffix("[*]"), document):
            raise SdaError(f"The manifest has nothing at {files}.")
        if following := _text_at(self._manifest.next, document):
            self._next = self._partner.locate(following, page.location)
        items = [each for found in _found(files, document) for each in (found if isinstance(found, list) else [found])]
        return ({name: _text_at(where, item) for name, where in self._where.items()} for item in items)

    def _rows_in_table(self, page: Page) -> Iterator[Mapping[str, str]]:
        if (rows := tables.rows_of(page.body, *self._where.values())) is None:
            raise SdaError(f"No row of the manifest has the headings {', '.join(self._where.values())}.")
        return ({name: row.get(tables.heading(where), "") for name, where in self._where.items()} for row in rows)

    def _offer(self, row: Mapping[str, str], number: int, page: Page) -> Offer:
        path = posixpath.normpath(tables.with_slashes(row["path"])).lstrip("/")
        size = _SIZE.fullmatch(row.get("size", ""))
        if not row["path"]:
            return Offer("", "", flaw=f"entry {number} of the manifest has no path")
        checksum = _CHECKSUM.fullmatch(row.get("checksum", "").lower())
        if "checksum" in row and not checksum:
            return Offer(path, "", flaw="the manifest has no SHA-256 or MD5 for it")
        if row.get("size") and not size:
            return Offer(path, "", flaw="the manifest's size for it is not a whole number of bytes")
        try:
            location = (
                self._partner.locate(row["url"], page.location)
                if row.get("url")
                else self._partner.beside(path, page.location)
            )
        except (SdaError, ValueError) as error:
            return Offer(path, "", flaw=str(error))
        checksums = Checksums(**checksum.groupdict() if checksum else {})
        return Offer(
            path,
            location,
            checksums.sha256 or checksums.md5,
            checksums,
            int(re.sub(r"\D", "", size[1])) if size else None,
        )


def once_each(offers: Iterable[Offer]) -> list[Offer]:
    found: dict[str, Offer] = {}
    for offer in offers:
        if (first := found.setdefault(offer.path or offer.flaw or "", offer)).checksums != offer.checksums:
            found[offer.path] = replace(first, flaw="the manifest lists it twice, with different checksums")
    return list(found.values())


def _found(where: str, within: Any) -> list[Any]:
    if isinstance(within, str):  # the library would take it for a document to parse
        return [within] if where == "$" else []
    return list(jsonpath.findall(where, within))


def _text_at(where: str | None, within: Any) -> str:
    return next(
        (str(each).strip() for each in (_found(where, within) if where else ()) if isinstance(each, str | int)), ""
    )
