import io

from sda.archive.exports import Export
from sda_common.crypt4gh.keys import Keyring
from sda_common.reports import lookup
from sda_common.storage.layout import InboxLayout
from tests.harness.uploads import decrypt, key_pair


async def exported_plaintext(rig, reference, keyring=None):
    """What a recipient gets, by way of the crypt4gh package."""
    private, public = key_pair()
    file = await lookup.find(rig.database, InboxLayout(), str(reference))
    export = Export(rig.storages, keyring or Keyring.load(rig.node.env), file, public, "test")
    await export.to_stream(output := io.BytesIO())
    return decrypt(output.getvalue(), private)
