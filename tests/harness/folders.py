from contextlib import contextmanager


@contextmanager
def unmounted(place):
    """Leave an empty folder where a POSIX storage was."""
    volume = place.rename(place.with_suffix(".away"))
    place.mkdir()
    try:
        yield
    finally:
        volume.replace(place)


def contents_of(folder):
    """Every name below a folder, with what would show that it has been touched."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in (folder, *folder.rglob("*"))
    }
