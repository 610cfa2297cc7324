"""What the local node's SFTP server needs: a host key, and a user whom the stand-in directory knows."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_private_key,
)

from sda.local import directory
from sda.local.home import HOST, Home, write_private

DEMO_USER = "demo@example.org"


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
    if not (home.path / "users" / f"{DEMO_USER}.json").exists():
        directory.add_user(home.path / "users", DEMO_USER, home.password("demo"))
    return {
        "SDA_SFTP_PORT": str(port),
        "SDA_DIRECTORY_URL": f"http://{HOST}:{home.port('directory')}/username/{{user}}",
        "SDA_DIRECTORY_USER": directory.LOGIN,
        "SDA_DIRECTORY_PASSWORD": home.password("directory"),
        "SDA_DEMO_USER": DEMO_USER,
        "SDA_DEMO_PASSWORD": home.password("demo"),
    }


def directory_arguments(home: Home) -> list[str]:
    return [str(home.path / "users"), str(home.port("directory"))]
