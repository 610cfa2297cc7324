"""Building the Dockerfile with podman, as root."""

import shutil
import subprocess
import tempfile
from pathlib import Path

# These two work where there is no systemd, and with either version of cgroups.
PODMAN = ["podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]

_OFFICIAL, _OWN = "docker.io/library/python:3.11", "localhost/fega-sda-base:3.11"
_VARIANTS = ("bookworm", "slim-bookworm")
_PACKAGES = "ca-certificates,python3-pip,python3-venv,python-is-python3"
_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=800)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build(source, tag):
    options = "--network=host", "--isolation=chroot", "--pull=never", "--layers=false"
    run(*PODMAN, "build", *options, f"--build-arg=PYTHON={_base()}", f"--tag={tag}", source)


def _base():
    """The official Python images, or where those cannot be pulled, one that is made from Debian's packages."""
    if _works_for_both("image", "exists", of=_OWN):
        return _OWN
    if _works_for_both("pull", of=_OFFICIAL):
        return _OFFICIAL
    with tempfile.TemporaryDirectory() as folder:
        root, archive = Path(folder, "root"), Path(folder, "root.tar")
        run("debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "bookworm", root)
        shutil.copy(_AUTHORITIES, f"{root}{_AUTHORITIES}")  # so that pip trusts what this machine trusts
        run("tar", "--create", "--exclude=./var/cache/apt", f"--file={archive}", f"--directory={root}", ".")
        variables = f"PIP_CERT={_AUTHORITIES}", "PATH=/usr/local/bin:/usr/bin:/bin"
        image_id = run(*PODMAN, "import", "--quiet", *(f"--change=ENV={each}" for each in variables), archive).strip()
    run(*PODMAN, "tag", image_id, *(f"{_OWN}-{variant}" for variant in _VARIANTS))
    return _OWN


def _works_for_both(*command, of):
    commands = ([*PODMAN, *command, f"{of}-{variant}"] for variant in _VARIANTS)
    return all(subprocess.run(each, capture_output=True).returncode == 0 for each in commands)
