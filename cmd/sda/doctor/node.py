import os
from collections import defaultdict
from contextlib import suppress

import asyncpg

from sda.doctor.findings import Flaw, Skipped, database_or_skip
from sda.public_keys import PublicKeySettings
from sda.session import Session
from sda_common.crypt4gh.header import DATA_KEY_SIZE, OpenHeader
from sda_common.crypt4gh.keys import Keyring, read_public_key
from sda_common.errors import NodeFault, SdaError
from sda_common.reports import status, workers
from sda_common.reports.diagnosis import DiagnosisSettings
from sda_common.reports.storages import list_storages
from sda_common.settings import unknown_settings
from sda_common.storage.layout import InboxLayout
from sda_common.storage.names import prefix_of
from sda_common.worker.settings import DaemonSettings

OLDEST_AND_NEWEST = """
    (SELECT id FROM files WHERE state = 'ready' ORDER BY state_since LIMIT 1)
    UNION (SELECT id FROM files WHERE state = 'ready' ORDER BY state_since DESC LIMIT 1)
"""
_THEIR_HEADERS = f"SELECT file_id, header FROM headers WHERE file_id IN ({OLDEST_AND_NEWEST})"


async def settings(session: Session) -> list[Flaw]:
    for group in (DaemonSettings, InboxLayout, DiagnosisSettings):
        group.load(environment=session.environment)
    return [Flaw(f"{name} is not a setting.", advice) for name, advice in unknown_settings(session.environment).items()]


async def keys(session: Session) -> list[Flaw]:
    if not session.environment.get("SDA_PRIVATE_KEYS"):
        raise Skipped("SDA_PRIVATE_KEYS is not set here")
    keyring, headers = Keyring.load(session.environment), {}
    if session.environment.get("SDA_PUBLIC_KEY"):
        public_key = read_public_key(PublicKeySettings.load(environment=session.environment).public_key)
        headers["what is encrypted for SDA_PUBLIC_KEY"] = OpenHeader((os.urandom(DATA_KEY_SIZE),)).seal_for(public_key)
    with suppress(SdaError, asyncpg.InsufficientPrivilegeError):
        rows = await (await session.database()).fetch(_THEIR_HEADERS)
        headers |= {f"the header of {file_id}": header for file_id, header in rows}

    flaws = []
    for what, header in headers.items():
        try:
            keyring.open_stored(header)
        except NodeFault:
            flaws.append(Flaw(f"No private key opens {what}.", "Add the missing key to SDA_PRIVATE_KEYS."))
    return flaws


async def daemons(session: Session) -> list[Flaw]:
    live, hindered = await workers.live(await database_or_skip(session)), defaultdict(list)
    for worker in live:
        if worker.is_hindered:
            hindered[worker.lacks[0]].append(worker)
    # A daemon goes on without one of several storages, and only the files that need it wait.
    away = [each for each in await list_storages(await session.database()) if each.trouble and each.health == "away"]
    return [
        *(
            Flaw(
                f"No sda-{each.daemon} reports to the database, so {each.consequence}.",
                f"Start sda-{each.daemon}. If it is running, its log says what it lacks.",
                "note" if each.optional else "fault",
            )
            for each in workers.absent(live)
        ),
        *(
            Flaw(
                f"{', '.join(worker.name for worker in those)} cannot use the {those[0].waiting_for}",
                "Do as the detail says, and restart them."
                if needed == "keys"
                else f"Bring the {needed} back, or correct their {prefix_of(needed)}* settings.",
            )
            for needed, those in hindered.items()
        ),
        *(
            Flaw(f"The {each.name} is away for {each.trouble}", f"Bring it back, or correct {prefix_of(each.name)}*.")
            for each in away
            if each.name not in hindered
        ),
    ]


async def notifications(session: Session) -> list[Flaw]:
    fix = "Bring its receiver back, or correct it in SDA_NOTIFY_SUBSCRIBERS_FILE."
    return [
        Flaw(f"{each.subscriber} cannot be notified: {each.trouble} ({each.waiting:,} waiting)", fix)
        for each in await status.unnotified(await database_or_skip(session))
    ]
