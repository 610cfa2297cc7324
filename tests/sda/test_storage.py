async def test_a_new_volume_is_marked_but_an_empty_mount_point_is_not(posix, user, tmp_path):
    await (await posix.upload(user)).ready()

    result = await posix.sda("storage", "prepare", SDA_ARCHIVE_LOCATION=str(tmp_path))
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "the database knows of files in the archive" in result.err

    (tmp_path / "another inbox's user").mkdir()
    assert (await posix.sda("storage", "prepare", "--json", SDA_INBOX_LOCATION=str(tmp_path))).json == {
        "marked": ["inbox"]
    }
    assert (tmp_path / ".sda").is_dir()
