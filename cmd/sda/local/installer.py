"""Installs servers from conda-forge, once, into a cache folder."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from pathlib import Path

import platformdirs

from sda_common.errors import SdaError, describe

POSTGRES_AND_RABBITMQ = ("postgresql=18", "rabbitmq-server=4.2")
MINIO = ("minio-server>=2025", "socat")


def cache_folder() -> Path:
    if chosen := os.environ.get("SDA_CACHE_DIR"):
        return Path(chosen).absolute()
    if os.geteuid() == 0:  # the servers will not run as root, and root's home is closed to other users
        return Path("/var/cache/fega-sda")
    return platformdirs.user_cache_path("fega-sda")


async def installed(packages: tuple[str, ...]) -> Path:
    """The prefix that holds the packages."""
    prefix = cache_folder() / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    done = prefix / "installed"
    if done.exists():
        return prefix
    umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                await _install(packages, prefix)
                done.touch()
    finally:
        os.umask(umask)
    return prefix


async def _install(packages: tuple[str, ...], prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise SdaError("The local node needs the extra `local`: install fega-sda[local].") from None

    print(f"Installing {', '.join(packages)} from conda-forge into {prefix.parent}", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            list(packages),
            gateway=rattler.Gateway(cache_dir=prefix.parent / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)
    except Exception as error:
        raise SdaError(f"Cannot install from conda-forge: {describe(error)}") from error
