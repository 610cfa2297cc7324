"""AWS Signature Version 4, which `sda upload` makes and the S3 inbox checks."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping
from urllib.parse import quote

ALGORITHM = "AWS4-HMAC-SHA256"
TIME_FORMAT = "%Y%m%dT%H%M%SZ"
UNSIGNED = "UNSIGNED-PAYLOAD"
UNSIGNED_CHUNKS = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
SIGNED_CHUNKS = (f"STREAMING-{ALGORITHM}-PAYLOAD", f"STREAMING-{ALGORITHM}-PAYLOAD-TRAILER")


class Signer:
    def __init__(self, secret_key: str, time: str, region: str) -> None:
        self._time = time
        self.scope = f"{time[:8]}/{region}/s3/aws4_request"
        self._key = _bytes(f"AWS4{secret_key}")
        for part in self.scope.split("/"):
            self._key = hmac.digest(self._key, _bytes(part), "sha256")

    def of_request(self, method: str, path: str, query: Iterable[tuple[str, str]], headers: Mapping[str, str]) -> str:
        """`path` is as it is sent. `headers` has the signed ones, by their names in lower case."""
        names = sorted(headers)
        request = [
            method,
            path,
            query_string(query),
            *(f"{name}:{' '.join(headers[name].split())}" for name in names),
            "",
            ";".join(names),
            headers["x-amz-content-sha256"],
        ]
        return self._sign(ALGORITHM, sha256_of("\n".join(request)))

    def of_chunk(self, previous: str, sha256: str) -> str:
        return self._sign(f"{ALGORITHM}-PAYLOAD", previous, sha256_of(""), sha256)

    def of_trailer(self, previous: str, trailer: str) -> str:
        return self._sign(f"{ALGORITHM}-TRAILER", previous, sha256_of(trailer))

    def _sign(self, algorithm: str, *lines: str) -> str:
        return hmac.digest(self._key, _bytes("\n".join([algorithm, self._time, self.scope, *lines])), "sha256").hex()


def query_string(query: Iterable[tuple[str, str]]) -> str:
    encoded = sorted((quote(_bytes(name), safe=""), quote(_bytes(value), safe="")) for name, value in query)
    return "&".join(f"{name}={value}" for name, value in encoded)


def sha256_of(text: str) -> str:
    return hashlib.sha256(_bytes(text)).hexdigest()


def is_same(ours: str, theirs: str) -> bool:
    return hmac.compare_digest(_bytes(ours), _bytes(theirs))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
