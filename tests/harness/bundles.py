import io
import tarfile
import zipfile


class _Unseekable(io.BytesIO):
    def seek(self, *_):
        raise OSError


def zipped(members, method=zipfile.ZIP_DEFLATED, *, streamed=False):
    """A streamed zip has each member's size after it, as macOS writes them."""
    with zipfile.ZipFile(output := _Unseekable() if streamed else io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return output.getvalue()


def tarred(members):
    """A member whose content is text is a link to that."""
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return output.getvalue()
