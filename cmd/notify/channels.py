"""The two ways of telling a subscriber."""

import base64
import errno
import hmac
import os
import smtplib
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from uuid import UUID

import aiohttp
from pydantic import BaseModel

from notify.subscribers import SmtpSettings, Subscriber
from sda_common.errors import Outage, SdaError, printable

_TIMEOUT = 20
_LINES_PER_OUTCOME = 100
_REFUSAL_STATUSES = (400, 409, 413, 422)
_ERRNOS_SAFE_TO_SHOW = (errno.ECONNREFUSED, errno.ECONNRESET, errno.EHOSTUNREACH, errno.ENETUNREACH)


class Refused(SdaError):
    """The receiver is there, and will not have this notification."""


class Notification(BaseModel):
    event_id: int
    at: datetime
    outcome: str
    id: UUID
    user: str
    filepath: str
    accession_id: str | None
    reason: str | None


async def post(http: aiohttp.ClientSession, subscriber: Subscriber, notification: Notification) -> None:
    body, event, now = notification.model_dump_json().encode(), str(notification.event_id), str(int(time.time()))
    signature = base64.b64encode(hmac.digest(subscriber.secret, f"{event}.{now}.".encode() + body, "sha256")).decode()
    headers = {
        "Content-Type": "application/json",
        "webhook-id": event,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{signature}",
    }
    url, timeout = str(subscriber.webhook), aiohttp.ClientTimeout(_TIMEOUT)
    try:
        async with http.post(url, data=body, headers=headers, allow_redirects=False, timeout=timeout) as response:
            if response.status // 100 != 2:
                raise (Refused if response.status in _REFUSAL_STATUSES else Outage)(
                    f"the webhook answered {response.status}"
                )
    except (aiohttp.ClientError, TimeoutError) as error:  # their text can show the URL, which may hold a secret
        why = (
            os.strerror(error.errno)
            if isinstance(error, aiohttp.ClientOSError) and error.errno in _ERRNOS_SAFE_TO_SHOW
            else None
        )
        raise Outage(f"cannot reach the webhook: {why or type(error).__name__}") from None


def mail(settings: SmtpSettings, subscriber: Subscriber, notifications: Sequence[Notification]) -> str | None:
    """If the server takes it for some of the addresses only, this returns what went wrong with the others."""
    counts = Counter(each.outcome for each in notifications)
    message = EmailMessage()
    message["From"], message["To"] = settings.sender, ", ".join(subscriber.email)
    message["Subject"] = f"FEGA node: {', '.join(f'{count:,} {name}' for name, count in sorted(counts.items()))}"
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain=settings.sender.partition("@")[2])
    lines = []
    for outcome, count in sorted(counts.items()):
        listed = [each for each in notifications if each.outcome == outcome][:_LINES_PER_OUTCOME]
        lines += [f"{outcome.capitalize()}: {count:,}", ""]
        lines += [printable(f"  {each.user}/{each.filepath}: {each.reason or each.accession_id}") for each in listed]
        lines += [f"  and {count - len(listed):,} more", ""] if count > len(listed) else [""]
    message.set_content("\n".join(lines))

    address, tls = (settings.host, settings.port), settings.tls_context()
    with (
        smtplib.SMTP_SSL(*address, timeout=_TIMEOUT, context=tls)
        if settings.security == "tls"
        else smtplib.SMTP(*address, timeout=_TIMEOUT)
    ) as server:
        if settings.security == "starttls":
            server.starttls(context=tls)
        if settings.user:
            server.login(settings.user, settings.password.get_secret_value())
        refused = [f"{address} ({code})" for address, (code, _) in server.send_message(message).items()]
    return f"the mail server has refused {', '.join(refused)}" if refused else None
