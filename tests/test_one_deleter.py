"""One function deletes finished objects. This finds every place in the source that could be a second one."""

import ast

from tests.harness.commands import ROOT

WAYS_TO_DELETE = {"delete", "unlink", "rmtree", "removedirs", "unlink_if", "delete_object", "delete_objects"}

MAY = {
    ("sda_common/preservation/deletion.py", "delete"): "The one function.",
    ("sda_common/preservation/deletion.py", "_delete_copy"): "A part of it.",
    ("sda_common/preservation/deletion.py", "_delete_erased_upload"): "The same.",
    ("sda_common/preservation/deletion.py", "_delete_unwanted_upload"): "The same.",
    ("sda_common/storage/posix.py", "delete"): "What it calls in a folder.",
    ("sda_common/storage/inbox.py", "delete"): "The same.",
    ("sda_common/storage/guarded_unlink.py", "unlink_if"): "The same.",
    ("sda_common/storage/guarded_unlink.py", "put_back"): "The second name of a file that it has put back.",
    ("sda_common/storage/s3.py", "delete"): "What it calls in a bucket.",
    ("sda_common/storage/bucket_deletes.py", "delete"): "The same.",
    ("sda_common/storage/bucket_deletes.py", "_delete_only_version"): "The same.",
    ("sda_common/storage/bucket_deletes.py", "_delete_version"): "The same.",
    ("sda_common/storage/bucket_deletes.py", "_can_delete_on_condition"): "Its own probe.",
    ("sda_common/storage/bucket.py", "check_writing"): "Its own probe.",
    ("sda_common/storage/posix.py", "abort"): "An unfinished write.",
    ("sda_common/storage/posix.py", "_place"): "An unfinished write.",
    ("cmd/collector/run.py", "_drain_queue"): "A message in a partner's queue.",
    ("cmd/inbox/s3/objects.py", "_remove"): "An uploader's own DeleteObject.",
    ("cmd/inbox/s3/part_stores.py", "drop_part"): "A part of an unfinished upload.",
    ("cmd/inbox/s3/part_stores.py", "drop"): "The same.",
    ("cmd/sda/uploader/login.py", "log_out"): "An uploader's stored login, on their own computer.",
    ("cmd/inbox/sftp/folder.py", "_unlink"): "An uploader's own `rm`, and their unfinished uploads.",
}


def deleters_in(source):
    """The functions that mention a way to delete, other than by asking the one function."""
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and any(map(deletes, ast.walk(function))):
            yield function.name


def deletes(node):
    match node:
        case ast.Attribute(value=ast.Name(id="deletion"), attr="delete"):
            return False
        case ast.Attribute(value=ast.Name(id="os"), attr="remove"):
            return True
        case ast.Attribute(attr=name) | ast.Name(id=name) | ast.Constant(value=name):
            return name in WAYS_TO_DELETE
    return False


def test_nothing_but_the_one_function_deletes_a_finished_object():
    paths = [path for folder in ("cmd", "sda_common") for path in (ROOT / folder).rglob("*.py")]
    paths = [path for path in paths if ROOT / "cmd/sda/local" not in path.parents]  # it tidies its own folder
    found = {(str(path.relative_to(ROOT)), name) for path in paths for name in deleters_in(path.read_text())}
    assert found == MAY.keys()


def test_a_second_deleter_would_be_found():
    source = """
async def tidy(storage): await in_thread(storage.delete, "key")
def clear(path): os.remove(path)
async def ask(storages, copy): await deletion.delete(storages, copy)
"""
    assert list(deleters_in(source)) == ["tidy", "clear"]
