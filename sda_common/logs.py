"""Logging: readable on a terminal, JSON anywhere else, and never with a secret.

A file's name often holds a patient's ID, so no line names a user or a path. What may do so is logged as `path=` or as
`error=`, with the exception itself. Its text is then shown only at the level `debug`, under the key `private`.
"""

import logging
import re
import sys
import traceback
from functools import partial

import structlog
from structlog.typing import EventDict

from sda_common.errors import Fault, Outage, Postponed, SettingError, describe


def configure(level: str) -> None:
    common: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    render: list[structlog.typing.Processor] = [
        partial(_without_names, is_debugging=level.lower() == "debug"),
        structlog.dev.ConsoleRenderer(repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(default=str),
    ]
    structlog.configure(
        processors=[*common, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )

    # Below WARNING, libraries log message bodies and credentials, so our level does not apply to them.
    libraries = logging.StreamHandler()
    libraries.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=common, processors=render))
    logging.basicConfig(level=logging.WARNING, handlers=[libraries], force=True)


def _without_names(_: object, __: str, line: EventDict, *, is_debugging: bool) -> EventDict:
    private = {"path": line.pop("path")} if "path" in line else {}
    if (record := line.pop("_record", None)) and record.name == "asyncio":  # it quotes tasks and their arguments
        line["event"], private["event"] = re.split(r"[\n(<]", line["event"])[0], line["event"]
    line.pop("_from_structlog", None)
    if isinstance(error := line.get("error"), BaseException):
        line["error"], private["error"] = _summary(error), describe(error)
    if error := _exception_in(line.pop("exc_info", None)):
        line["exception"], private["exception"] = _frames(error), "".join(traceback.format_exception(error))
    if private and is_debugging:
        line["private"] = private
    return line


def _exception_in(exc_info: object) -> BaseException | None:
    match exc_info:
        case (BaseException() as error) | (_, BaseException() as error, _):
            return error
    return sys.exception() if exc_info else None


def _frames(error: BaseException) -> str:
    """A traceback with no messages, and no local variables, which hold keys and plaintext."""
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__])
    return "".join([*map(_frames, inner), *traceback.format_tb(error.__traceback__), _summary(error), "\n"])


def _summary(error: BaseException) -> str:
    match error:
        case Outage() | Postponed() | SettingError():  # these speak of servers and settings
            return describe(error)
        case Fault():
            return error.problem.code
        case OSError(strerror=str(reason)):
            return f"{type(error).__name__}: {reason}"
    return type(error).__name__
