"""Requests about a user's bucket as a whole, which always exists."""

from datetime import UTC, datetime
from functools import partial
from itertools import islice
from urllib.parse import quote, unquote

from aiohttp import web

from inbox.s3 import documents
from inbox.s3.calls import Call
from inbox.s3.descriptions import Descriptions
from inbox.s3.objects import quoted, time_of
from sda_common.concurrency import in_thread
from sda_common.errors import is_storable
from sda_common.s3.access import bucket_of
from sda_common.storage.base import Entry, Storage
from sda_common.storage.layout import UNFINISHED, is_set_aside
from sda_common.storage.spellings import composed, spellings

MOST_IN_A_PAGE = 1000


class Buckets:
    def __init__(self, inbox: Storage, descriptions: Descriptions) -> None:
        self._inbox = inbox
        self._descriptions = descriptions

    async def list_all(self, call: Call) -> web.Response:
        bucket = {"Name": bucket_of(call.user), "CreationDate": datetime.now(UTC)}
        return documents.answer("ListAllMyBucketsResult", {"Owner": owner_of(call), "Buckets": {"Bucket": bucket}})

    async def confirm(self, call: Call) -> web.Response:
        return web.Response()

    async def location(self, call: Call) -> web.Response:
        return documents.answer("LocationConstraint", {})

    async def list_objects(self, call: Call) -> web.Response:
        """Both versions of the request, which differ only in how they ask for the next page."""
        query, most = call.query, min(call.number("max-keys", MOST_IN_A_PAGE), MOST_IN_A_PAGE)
        prefix, delimiter, token = query.get("prefix", ""), query.get("delimiter", ""), query.get("continuation-token")
        after = unquote(token) if token else query.get("start-after") or query.get("marker", "")
        # sda-cli ends the bucket's name with a slash, and expects every key to start with that name.
        before_keys = call.bucket if call.bucket.endswith("/") else ""

        found = await in_thread(self._find, call.folder, before_keys, prefix, delimiter, after)
        page = dict(islice(found.items(), most))
        files = {key: entry for key, entry in page.items() if entry}
        descriptions = await self._descriptions.of(list(files.values()))
        last = next(reversed(page), None) if len(found) > most else None

        spelt = partial(quote, errors="surrogateescape") if query.get("encoding-type") == "url" else str
        if query.get("list-type") == "2":
            paging = {"KeyCount": len(page), "ContinuationToken": token, "NextContinuationToken": last and quote(last)}
        else:
            paging = {"Marker": spelt(after), "NextMarker": last and spelt(last)}
        contents = [
            {
                "Key": spelt(key),
                "LastModified": time_of(entry),
                "ETag": quoted(description.etag),
                "Size": entry.size,
                "StorageClass": "STANDARD",
            }
            for (key, entry), description in zip(files.items(), descriptions, strict=True)
        ]
        return documents.answer(
            "ListBucketResult",
            {
                "Name": call.bucket,
                "Prefix": spelt(prefix),
                "Delimiter": spelt(delimiter) or None,
                "MaxKeys": most,
                "EncodingType": query.get("encoding-type"),
                "IsTruncated": last is not None,
                **paging,
                "Contents": contents,
                "CommonPrefixes": [{"Prefix": spelt(key)} for key in page if key not in files],
            },
        )

    def _find(self, folder: str, before_keys: str, prefix: str, delimiter: str, after: str) -> dict[str, Entry | None]:
        """Keys in their order, where a common prefix has no entry."""
        prefix = composed(prefix)
        wanted = prefix.removeprefix(before_keys)
        if not is_storable(wanted) or {"", ".", ".."} & set(wanted.split("/")[:-1]):
            return {}
        found: dict[str, Entry | None] = {}
        for entry in (entry for start in spellings(f"{folder}/{wanted}") for entry in self._inbox.scan(start).entries):
            key = before_keys + entry.key.removeprefix(f"{folder}/")
            if key.startswith(prefix) and _is_shown(entry):
                end = key.find(delimiter, len(prefix)) if delimiter else -1
                found |= {key: entry} if end < 0 else {key[: end + len(delimiter)]: None}
        return {key: found[key] for key in sorted(found) if key > after}


def owner_of(call: Call) -> documents.Fields:
    return {"ID": bucket_of(call.user), "DisplayName": call.user}


def _is_shown(entry: Entry) -> bool:
    return f"/{UNFINISHED}/" not in entry.key and not is_set_aside(entry.key) and is_storable(entry.key)
