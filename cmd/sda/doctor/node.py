import os
from contextlib import suppress

import asyncpg

from sda.doctor.findings import Flaw, Skipped
from sda.public_keys import PublicKeySettings
from sda.session import Session
from sda_common.crypt4gh.header import DATA_KEY_SIZE, OpenHeader
from sda_common.crypt4gh.keys import Keyring, read_public_key
from sda_common.errors import NodeFault, SdaError
from sda_common.reports.diagnosis import DiagnosisSettings
from sda_common.settings import unknown_settings
from sda_common.standalone import StandaloneSettings
from sda_common.storage.layout import InboxLayout
from sda_common.worker.settings import DaemonSettings

OLDEST_AND_NEWEST = """
    (SELECT id FROM files WHERE state = 'ready' ORDER BY state_since LIMIT 1)
    UNION (SELECT id FROM files WHERE state = 'ready' ORDER BY state_since DESC LIMIT 1)
"""
_THEIR_HEADERS = f"SELECT file_id, header FROM headers WHERE file_id IN ({OLDEST_AND_NEWEST})"


async def settings(session: Session) -> list[Flaw]:
    for group in (DaemonSettings, StandaloneSettings, InboxLayout, DiagnosisSettings):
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
