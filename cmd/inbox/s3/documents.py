"""S3's XML."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from xml.etree import ElementTree

from aiohttp import web

from inbox.s3.errors import S3Error

DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>\n'

_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
_NOT_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")

Fields = Mapping[str, object]
"""A list stands for an element that is repeated, and None for one that is left out."""


def answer(root: str, fields: Fields) -> web.Response:
    return web.Response(body=DECLARATION + encode(root, fields), content_type="application/xml")


def encode(root: str, fields: Fields) -> bytes:
    element = ElementTree.Element(root, {} if root == "Error" else {"xmlns": _NAMESPACE})
    _fill(element, fields)
    return ElementTree.tostring(element, encoding="unicode").encode()


def error_fields(error: S3Error) -> Fields:
    return {"Code": error.code, "Message": str(error)}


def items_in(document: bytes, name: str) -> list[dict[str, str]]:
    """The texts inside each element of this name."""
    text = document.decode(errors="replace")
    try:
        if "<!DOCTYPE" in text:  # whose entities could make it a hundred times as large
            raise ElementTree.ParseError
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError:
        raise S3Error("MalformedXML", "The request's body is not plain XML.") from None
    return [{child.tag.rpartition("}")[2]: child.text or "" for child in item} for item in root.findall(f"{{*}}{name}")]


def _fill(element: ElementTree.Element, value: object) -> None:
    match value:
        case Mapping():
            for name, values in value.items():
                for each in values if isinstance(values, list) else [values]:
                    if each is not None:
                        _fill(ElementTree.SubElement(element, name), each)
        case datetime():
            element.text = value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        case bool():
            element.text = str(value).lower()
        case _:
            element.text = _NOT_IN_XML.sub("\ufffd", str(value))
