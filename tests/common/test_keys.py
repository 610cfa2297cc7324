import pytest
from crypt4gh.keys import c4gh
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, x25519

from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.keys import Keyring, read_public_key
from sda_common.errors import SettingError
from tests.harness.uploads import edit_packet, key_packet, key_pair, make_header


def crypt4gh_key(path, passphrase):
    c4gh.generate(path, path.with_suffix(".pub"), passphrase, None)
    return path


def ssh_key(path, passphrase, key=None):
    key = key or ed25519.Ed25519PrivateKey.generate()
    protection = pem.BestAvailableEncryption(passphrase) if passphrase else pem.NoEncryption()
    path.write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.OpenSSH, protection))
    path.with_suffix(".pub").write_bytes(key.public_key().public_bytes(pem.Encoding.OpenSSH, pem.PublicFormat.OpenSSH))
    return path


def openssl_key(path, passphrase, key=None):
    key = key or x25519.X25519PrivateKey.generate()
    protection = pem.BestAvailableEncryption(passphrase) if passphrase else pem.NoEncryption()
    path.write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, protection))
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    path.with_suffix(".pub").write_bytes(public)
    return path


@pytest.mark.parametrize("saved", [b"one\ntwo", b"one\ntwo\n", b"\xef\xbb\xbfone\r\ntwo\r\n\r\n"])
def test_any_of_the_nodes_keys_opens_a_header(tmp_path, saved):
    keys = [
        crypt4gh_key(tmp_path / "a", b""),
        crypt4gh_key(tmp_path / "b", b"two"),
        ssh_key(tmp_path / "c", b""),
        ssh_key(tmp_path / "d", b"one"),
        openssl_key(tmp_path / "e", b""),
        openssl_key(tmp_path / "f", b"two"),
    ]
    (tmp_path / "passphrases").write_bytes(saved)
    keyring = Keyring.load(
        {"SDA_PRIVATE_KEYS": ", ".join(map(str, keys)), "SDA_KEY_PASSPHRASE_FILE": str(tmp_path / "passphrases")}
    )
    for key in keys:
        header = make_header([key_packet(b"k" * 32)], read_public_key(key.with_suffix(".pub")))
        assert keyring.open(Header.parse(header)).data_keys == (b"k" * 32,)


@pytest.mark.parametrize("make", [crypt4gh_key, ssh_key, openssl_key])
def test_key_files_saved_on_windows_are_read(tmp_path, make):
    private, public = make(tmp_path / "a", b""), tmp_path / "a.pub"
    for path in (private, public):
        saved = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
        path.unlink()
        path.write_bytes(saved)
    header = make_header([key_packet(b"k" * 32)], read_public_key(public))
    assert Keyring.load({"SDA_PRIVATE_KEYS": str(private)}).open(Header.parse(header)).data_keys == (b"k" * 32,)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: crypt4gh_key(path, b"other"), "SDA_KEY_PASSPHRASE: does not unlock"),
        (lambda path: ssh_key(path, b"other"), "SDA_KEY_PASSPHRASE: does not unlock"),
        (lambda path: openssl_key(path, b"other"), "SDA_KEY_PASSPHRASE: does not unlock"),
        (lambda path: openssl_key(path, b"", ec.generate_private_key(ec.SECP256R1())), "SDA_PRIVATE_KEYS: .* is not a"),
        (lambda path: path, "SDA_PRIVATE_KEYS: cannot read"),
        (lambda path: crypt4gh_key(path, b"").with_suffix(".pub"), "SDA_PRIVATE_KEYS: .* is not a Crypt4GH"),
        (lambda path: ssh_key(path, b"", ec.generate_private_key(ec.SECP256R1())), "SDA_PRIVATE_KEYS: .* is not a"),
    ],
)
def test_a_key_that_does_not_load_names_its_setting(tmp_path, make, complaint):
    with pytest.raises(SettingError, match=complaint):
        Keyring.load({"SDA_PRIVATE_KEYS": str(make(tmp_path / "key")), "SDA_KEY_PASSPHRASE": "wrong"})


def test_an_upload_with_an_edit_list_may_be_for_two_of_the_nodes_keys():
    (old, old_public), (new, new_public) = key_pair(), key_pair()
    header = make_header([key_packet(b"k" * 32), edit_packet(1, 2)], old_public, new_public)
    opened = Keyring([old, new]).open(Header.parse(header))
    assert (opened.data_keys, opened.edit_list) == ((b"k" * 32,), (1, 2))
