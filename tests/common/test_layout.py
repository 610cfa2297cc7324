import pytest

from sda_common.storage.layout import InboxLayout


@pytest.mark.parametrize(
    ("layout", "user", "filepath", "path"),
    [
        (InboxLayout(), "a@b.org", "//x/./y", "a@b.org/x/y"),
        (InboxLayout(), "a@b.org", "a@b.org/y", "a@b.org/a@b.org/y"),
        (InboxLayout(style="sda"), "a@b.org", "x/y", "a_b.org/x/y"),
        (InboxLayout(style="sda"), "a@b.org", "a_b.org/y", "a_b.org/y"),
        (InboxLayout(style="sda"), "a@b.org", "a_b.org/a_b.org/y", "a_b.org/a_b.org/y"),
        (InboxLayout(style="sda"), "alice", "alice_1.c4gh", "alice/alice_1.c4gh"),
        (InboxLayout(style="sda"), "alice", "alice", "alice/alice"),
        (InboxLayout(prefix="p11-"), "a@b.org", "/y", "p11-a@b.org/y"),
        (InboxLayout(prefix="p11-"), "a@b.org", "/p11-a@b.org/files/y", "p11-a@b.org/files/y"),
        (InboxLayout(prefix="p11-"), "a@b.org", "p11-a@b.org/p11-a@b.org/y", "p11-a@b.org/p11-a@b.org/y"),
        (InboxLayout(style="sda-sftp"), "a@b.org", "a@b.org/y", "a@b.org/y"),
        (InboxLayout(), "a", "A\u030asa/\u00e9", "a/\u00c5sa/\u00e9"),
        (InboxLayout(), "a", "A\u030as\u00e9", "a/A\u030as\u00e9"),
    ],
)
def test_an_upload_is_found_in_its_users_folder_and_back(layout, user, filepath, path):
    assert layout.path_of(user, filepath) == path
    assert layout.path_of(*layout.upload_at(path)) == path


@pytest.mark.parametrize(
    ("user", "filepath"),
    [("a", "../b/x"), ("a", "x/../../b/x"), ("..", "x"), (".", "b/x"), ("a/../b", "x"), ("a", "/"), (".sda", "x")],
)
def test_no_name_leads_out_of_the_users_folder(user, filepath):
    with pytest.raises(ValueError, match="folder"):
        InboxLayout().path_of(user, filepath)


@pytest.mark.parametrize("path", ["loose-file", "alice/x", "p11-/x"])
def test_a_file_outside_the_users_folders_is_nobodys(path):
    assert InboxLayout(prefix="p11-").upload_at(path) is None
