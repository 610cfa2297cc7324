"""Deleting from a bucket, so that the bytes are gone and an object that has just replaced them is not.

A bucket that keeps versions deletes them by their IDs. Any other is asked to delete only if the ETag is the expected
one. Some stores, such as MinIO, ignore that condition without a word, so it is tried out on an object of our own first.
"""

import re
import secrets
from contextlib import suppress
from typing import Any

from botocore import exceptions as sdk

from sda_common.storage.base import OWN_FOLDER, Changed, Locked, Missing, Unguarded
from sda_common.storage.bucket import Bucket, status_of

_FORBIDDEN, _NOT_IMPLEMENTED = 403, 501
_SAYS_LOCKED = re.compile("WORM|object.?lock", re.IGNORECASE)  # the stores have no error code of their own for it


class BucketDeletes:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._honours_conditions: bool | None = None

    async def delete(self, key: str, etag: str | None) -> None:
        versioning = await self._versioning()
        if versioning == "Enabled" or (versioning == "Suspended" and etag is None):
            await self._delete_versions(key, etag)
        elif etag is None:
            await self._delete_only_version(key)
        elif await self._can_delete_on_condition():
            await self._bucket.request("delete_object", key, IfMatch=f'"{etag}"')
        else:
            raise Unguarded(
                f"s3://{self._bucket.name} ignores the condition of a delete, which could then hit a new upload. "
                "Turn on the bucket's versioning."
            )

    async def delete_older_versions(self, key: str) -> int:
        versioning = await self._versioning()
        if not (versioning in ("Enabled", "Suspended") if versioning else await self._has_a_version_id(key)):
            return 0
        older = [each for each in (await self._versions_of(key))[0] if not each["IsLatest"]]
        for each in older:
            await self._delete_version(key, each["VersionId"])
        return len(older)

    async def _has_a_version_id(self, key: str) -> bool:
        """If the node may not ask whether the bucket keeps versions, the object tells."""
        with suppress(Missing):
            return bool((await self._bucket.request("head_object", key)).get("VersionId"))
        return False

    async def _delete_only_version(self, key: str) -> None:
        """If the node may not ask whether the bucket keeps versions, the answer to the delete tells."""
        if (await self._bucket.request("delete_object", key)).get("DeleteMarker"):
            await self._delete_versions(key, None)

    async def _versioning(self) -> str | None:
        """None if the bucket does not say."""
        try:
            return str((await self._bucket.request("get_bucket_versioning")).get("Status", "Off"))
        except sdk.ClientError as error:
            if status_of(error) in (_FORBIDDEN, _NOT_IMPLEMENTED):
                return None
            raise

    async def _delete_versions(self, key: str, etag: str | None) -> None:
        """The newest goes last, since removing it would bring the one before it back to life."""
        versions, markers = await self._versions_of(key)
        if etag and any(each["IsLatest"] and each["ETag"].strip('"') != etag for each in versions):
            raise Changed(f"{key} has been replaced")
        for each in sorted(versions, key=lambda each: each["IsLatest"]) + markers:
            await self._delete_version(key, each["VersionId"])

    async def _delete_version(self, key: str, version_id: str) -> None:
        try:
            await self._bucket.request("delete_object", key, VersionId=version_id)
        except sdk.ClientError as error:
            if _SAYS_LOCKED.search(str(error)):
                raise Locked(f"s3://{self._bucket.name} keeps it until its retention ends") from error
            raise

    async def _versions_of(self, key: str) -> tuple[list[Any], list[Any]]:
        """The versions that have bytes, and the delete markers."""
        whole_key = self._bucket.prefix + key
        query, versions, markers = {"Prefix": whole_key}, [], []
        while True:
            page = await self._bucket.request("list_object_versions", **query)
            versions += [each for each in page.get("Versions", ()) if each["Key"] == whole_key]
            markers += [each for each in page.get("DeleteMarkers", ()) if each["Key"] == whole_key]
            if not page.get("IsTruncated") or page.get("NextKeyMarker") != whole_key:
                return versions, markers
            query |= {"KeyMarker": whole_key, "VersionIdMarker": page["NextVersionIdMarker"]}

    async def _can_delete_on_condition(self) -> bool:
        if self._honours_conditions is None:
            probe = f"{OWN_FOLDER}/probe-{secrets.token_hex(8)}"
            await self._bucket.request("put_object", probe, Body=b"probe")
            try:
                await self._bucket.request("delete_object", probe, IfMatch=f'"{"0" * 32}"')
                self._honours_conditions = False
            except Changed:
                self._honours_conditions = True
            except sdk.ClientError as error:
                if status_of(error) != _NOT_IMPLEMENTED:
                    raise
                self._honours_conditions = False
            await self._bucket.request("delete_object", probe)
        return self._honours_conditions
