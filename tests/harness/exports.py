import io

from sda.archive.exports import Exporter
from sda_common.crypt4gh.keys import Keyring
from sda_common.reports import lookup
from sda_common.storage.layout import InboxLayout
from tests.harness.uploads import decrypt, key_pair


async def exported_plaintext(rig, reference, keyring=None):
    """What a recipient gets, by way of the crypt4gh package."""
    private, public = key_pair()
    file = await lookup.find(rig.database, InboxLayout(), str(reference))
    exporter = Exporter(rig.storages, keyring or Keyring.load(rig.storages.environment), public, "test")
    await exporter.to_stream(file, output := io.BytesIO())
    return decrypt(output.getvalue(), private)
