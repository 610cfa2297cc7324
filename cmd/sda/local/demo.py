"""The demo: a throwaway node, some files on their way through it, and the proof that they come out again."""

import asyncio
import hashlib
import os
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from crypt4gh import lib, sodium
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from sda.archive import exports
from sda.local import node
from sda.local.directory import DEMO_USER as USER
from sda.output import console, say
from sda.session import Session, actor
from sda.uploader import local_upload
from sda.views import pipeline_views
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.keys import KEY_SIZE, Keyring, read_public_key
from sda_common.errors import SdaError, printable
from sda_common.files.records import File
from sda_common.reports import lookup, status
from sda_common.reports.lookup import FileView
from sda_common.states import State

_JOURNEY = (State.UPLOADED, State.SUBMITTED, State.ARCHIVED, State.VERIFIED, State.READY)
_HASTY = {"SDA_WATCH_INTERVAL_SECONDS": "0.1", "SDA_WATCH_SETTLE_SECONDS": "0.1"}


async def show_a_node(sources: Sequence[Path], storage: str) -> list[FileView]:
    for source in sources:
        if local_upload.is_encrypted(source):
            raise SdaError(f"{source} is already encrypted, for a key that the demo does not have. Give a plain file.")
    with tempfile.TemporaryDirectory(prefix="sda-demo-") as temporary:
        folder = Path(temporary)
        named = _name_uploads(sources or [_make_sample(folder)])
        options = node.Options(dict.fromkeys(node.STORAGES, storage), settings=_HASTY)
        say("Starting PostgreSQL, RabbitMQ, the daemons and a stand-in for Central EGA...", "bold")
        async with node.running(folder / "node", options) as local, Session(local.env) as session:
            say(f"Encrypting for the node, and dropping in the inbox of {USER}...", "bold")
            inbox, recipient = await session.storage("inbox"), read_public_key(local.path / "archive.pub")
            for name, source in named.items():
                await in_thread(local_upload.upload, inbox, session.layout.path_of(USER, name), source, recipient)
            files = await _follow(session, list(named))

            console.print()
            pipeline_views.print_file(await session.report(str(files[0].id)))
            console.print()
            say("Exporting for a new recipient, and decrypting with the crypt4gh package...", "bold")
            for file in files:
                await _prove(session, file, named[file.filepath], folder / f"{file.id}.c4gh")
            say("Stopping the node. To keep one running: sda node up --dir DIR", "bold")
    return [FileView.of(file) for file in files]


def _make_sample(folder: Path) -> Path:
    """Made-up reads, about 20 MB of them."""
    bases = random.Random(0).randbytes(10**7).translate(b"ACGT" * 64)
    with (path := folder / "sample.fastq").open("wb") as sample:
        for at in range(0, len(bases), 100):
            sample.write(b"@read%d\n%s\n+\n%s\n" % (at // 100, bases[at : at + 100], b"I" * 100))
    return path


def _name_uploads(sources: Sequence[Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for number, source in enumerate(sources, 1):
        name = f"{printable(source.name)[:200]}.c4gh"
        named[f"{number}/{name}" if name in named else name] = source
    return named


async def _follow(session: Session, names: Sequence[str]) -> list[File]:
    database, done = await session.database(), []
    columns = (TextColumn("  {task.description}", markup=False), BarColumn(), TextColumn("{task.fields[state]}"))
    with Progress(*columns, TimeElapsedColumn(), console=console) as progress:
        bars = {name: progress.add_task(name, total=len(_JOURNEY), state="in the inbox") for name in names}
        while bars:
            await asyncio.sleep(0.05)
            for name, bar in list(bars.items()):
                try:
                    file = await lookup.find(database, session.layout, f"{USER}/{name}")
                except lookup.NotFound:
                    continue
                if file.state not in _JOURNEY:
                    raise SdaError(f"{name} is {file.state}: {file.reason}")
                read = sum(task.done for task in await status.running_tasks(database) if task.id == file.id)
                within = read / (file.size or 1)
                progress.update(bar, completed=_JOURNEY.index(file.state) + 1 + within, state=file.state)
                if file.state == State.READY:
                    done.append(file)
                    del bars[name]
    return done


async def _prove(session: Session, file: File, original: Path, exported: Path) -> None:
    private_key = os.urandom(KEY_SIZE)
    recipient = bytes(sodium.derive_pk(private_key))
    exporter = exports.Exporter(session.storages, Keyring.load(session.environment), recipient, actor())
    await exporter.to_file(file, exported)

    decrypted = hashlib.sha256()
    with exported.open("rb") as encrypted, original.open("rb") as plain:
        sink = SimpleNamespace(write=decrypted.update)
        await asyncio.to_thread(lib.decrypt, [(0, private_key, None)], encrypted, sink)
        expected = await asyncio.to_thread(hashlib.file_digest, plain, "sha256")
    exported.unlink()
    if not decrypted.hexdigest() == expected.hexdigest() == file.decrypted_sha256:
        raise SdaError(f"The export of {file.filepath} does not decrypt to {original}.")
    say(f"  {file.accession_id} is ready and decrypts to the original {original.name}", "green")
