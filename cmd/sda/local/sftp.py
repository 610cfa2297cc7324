"""What the local node's SFTP server needs: a host key, and a file that tells clients of it."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_private_key,
)

from sda.local.home import HOST, Home, write_private


def prepare(home: Home) -> dict[str, str]:
    """Returns the settings."""
    path, port = home.path / "sftp_host_key", home.port("inbox-sftp")
    if not path.exists():
        write_private(
            path,
            Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
        )
    public = (
        load_ssh_private_key(path.read_bytes(), None).public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    )
    write_private(home.path / "known_hosts", f"[{HOST}]:{port} {public.decode()}\n")
    return {"SDA_SFTP_PORT": str(port), "SDA_SFTP_ADDRESS": f"{HOST}:{port}"}
