from sda.session import Session
from sda_common.concurrency import in_thread
from sda_common.errors import SdaError
from sda_common.storage import OPTIONAL, has_storage
from sda_common.storage.settings import StorageSettings
from sda_common.storage.volume import LOST_AND_FOUND, MARKER, Volume

_WHAT_IT_HOLDS = {
    "inbox": "SELECT FROM inbox_entries WHERE NOT cleared",
    "archive": "SELECT FROM files WHERE body_sha256 IS NOT NULL",
    "backup": "SELECT FROM files WHERE backup_copy = 'good'",
    "catalog": "TABLE catalogs",
}


async def prepare_storage(session: Session) -> list[str]:
    """Return the names of the volumes that were new."""
    database, marked = await session.database(), []
    for name, holdings in _WHAT_IT_HOLDS.items():
        if name in OPTIONAL and not has_storage(name, session.environment):
            continue
        settings = StorageSettings.of(name, session.environment)
        if not settings.is_s3 and not (volume := Volume(settings)).marker.exists():
            is_empty = all(child.name == LOST_AND_FOUND for child in volume.root.iterdir())
            if is_empty and await database.fetchval(f"SELECT EXISTS ({holdings})"):
                advice = f"Mount it. If it has been lost, create the folder {MARKER} in the new one."
                raise SdaError(f"{volume.root} is empty, but the database knows of files in the {name}. {advice}")
            volume.marker.mkdir(exist_ok=True)
            marked.append(name)
        await in_thread(session.storage(name).check)
    return marked
