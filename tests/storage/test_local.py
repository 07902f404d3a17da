from pipeline import storage


def test_deleting_a_folder_follows_no_link(tmp_path):
    for name in ("work/a/b", "mine"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_bytes(bytes(2 << 20))
    for link in ("work/a/link", "work/link", "linked-work"):
        (tmp_path / link).symlink_to(tmp_path / "mine")
    for name in ("work", "linked-work", "absent"):
        storage.delete_folder(str(tmp_path / name))
    assert not (tmp_path / "work").exists()
    assert (tmp_path / "mine/file").exists()
