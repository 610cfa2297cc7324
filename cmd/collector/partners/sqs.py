"""A queue of events that tells which objects are new in a source's bucket."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

import botocore.config
import botocore.session
from yarl import URL

from collector.partners import Offer
from sda_common.sources import Source

_MOST_IN_A_RUN = 1000
_SECONDS_TO_WAIT = 20
_SECONDS_HIDDEN = 300  # if a fetch takes longer, its message only comes again, and is then found to be done


@dataclass(frozen=True)
class Event:
    id: str
    offers: list[Offer]


class Queue:
    def __init__(self, source: Source) -> None:
        assert source.queue
        assert source.access_key
        assert source.secret_key
        self._url, self._bucket = source.queue, source.url.removeprefix("s3://").rstrip("/")
        self._held: dict[str, dict[str, Any]] = {}
        """Each message that has been received and not deleted."""
        self.received = 0
        self._client = botocore.session.get_session().create_client(
            "sqs",
            source.region,
            endpoint_url=str(URL(source.queue).origin()),
            verify=source.ca_file and str(source.ca_file),
            aws_access_key_id=source.access_key.read(),
            aws_secret_access_key=source.secret_key.read(),
            config=botocore.config.Config(connect_timeout=10, retries={"total_max_attempts": 2}),
        )

    def receive(self) -> list[Event]:
        """Messages that this run has not seen. Only its first poll is a long one."""
        if self.received >= _MOST_IN_A_RUN:
            return []
        wait = 1 if self.received else _SECONDS_TO_WAIT
        options: dict[str, object] = {
            "MaxNumberOfMessages": 10,
            "WaitTimeSeconds": wait,
            "VisibilityTimeout": _SECONDS_HIDDEN,
        }
        options["MessageSystemAttributeNames"] = ["ApproximateReceiveCount"]
        messages = self._client.receive_message(QueueUrl=self._url, **options).get("Messages", [])
        events = [
            Event(each["MessageId"], self._offers_in(each)) for each in messages if each["MessageId"] not in self._held
        ]
        self._held |= {each["MessageId"]: each for each in messages}
        self.received += len(messages)
        return events

    def delete(self, events: list[Event]) -> None:
        for event in events:
            self._client.delete_message(QueueUrl=self._url, ReceiptHandle=self._held.pop(event.id)["ReceiptHandle"])

    def close(self) -> None:
        """What is left comes later each time, so that a short outage does not use up a redrive policy's tries."""
        with suppress(Exception):
            for message in self._held.values():
                seconds = min(5 * 4 ** min(int(message["Attributes"]["ApproximateReceiveCount"]) - 1, 5), 3600)
                receipt = {"QueueUrl": self._url, "ReceiptHandle": message["ReceiptHandle"]}
                self._client.change_message_visibility(**receipt, VisibilityTimeout=seconds)
        self._client.close()

    def _offers_in(self, message: dict[str, Any]) -> list[Offer]:
        try:
            body = json.loads(message["Body"])
            body = json.loads(body["Message"]) if "Message" in body else body  # by way of SNS
            records = [] if body.get("Event") == "s3:TestEvent" else body["Records"]
            created = [each["s3"] for each in records if "ObjectCreated" in each["eventName"]]
            objects = [f"{each['bucket']['name']}/{unquote_plus(each['object']['key'])}" for each in created]
        except (ValueError, TypeError, KeyError, AttributeError):
            return [Offer("", "", flaw=f"the message {message['MessageId']} is not an S3 event")]
        if any(not each.startswith(f"{self._bucket}/") for each in objects):
            return [Offer("", "", flaw=f"the message {message['MessageId']} is about something outside the source")]
        paths = [each.removeprefix(f"{self._bucket}/") for each in objects if not each.endswith("/")]
        return [Offer(path, path) for path in paths]
