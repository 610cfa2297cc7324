"""S3's own error codes, each with a sentence for the uploader."""

import errno

import structlog

from sda_common.errors import BadUpload, Outage, SdaError, describe
from sda_common.storage.base import Changed, Missing

log = structlog.get_logger()

_STATUS_OF = {
    **dict.fromkeys(["AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "RequestTimeTooSkewed"], 403),
    **dict.fromkeys(["NoSuchKey", "NoSuchUpload"], 404),
    "QuotaExceeded": 403,
    "OperationAborted": 409,
    "MissingContentLength": 411,
    "InternalError": 500,
    "NotImplemented": 501,
    "ServiceUnavailable": 503,
    "InsufficientStorage": 507,
}
"""Any other code has the status 400. InvalidArgument is never used, since s3cmd answers it with old signatures."""

_CLASHING_NAMES = (errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY, errno.ELOOP)


class S3Error(SdaError):
    def __init__(self, code: str, sentence: str) -> None:
        super().__init__(sentence)
        self.code = code
        self.status = _STATUS_OF.get(code, 400)


def as_s3_error(error: Exception) -> S3Error:
    match error:
        case S3Error():
            return error
        case BadUpload():
            return S3Error("InvalidRequest", describe(error))
        case OSError(errno=errno.EDQUOT):
            return S3Error("QuotaExceeded", str(error.strerror))
        case OSError(errno=errno.ENAMETOOLONG):
            return S3Error("KeyTooLongError", "The path is too long for this node's inbox. Choose a shorter one.")
        case OSError(errno=number) if number in _CLASHING_NAMES:
            return S3Error("InvalidRequest", "A file and a folder cannot have the same name. Choose another.")
        case Changed() | Missing() | FileNotFoundError():
            return S3Error("OperationAborted", "Another request has changed this file meanwhile. Try again.")
        case Outage() | TimeoutError():
            log.warning("the S3 inbox cannot work", error=error)
            return S3Error("ServiceUnavailable", "The node cannot take uploads just now. Try again later.")
    log.error("an S3 request failed", exc_info=error)
    return S3Error("InternalError", "The node has a problem. Try again, or contact the helpdesk.")
