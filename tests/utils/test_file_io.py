import os

import pytest

from recant_d2.data.catalog import load_dataset
from recant_d2.errors import RecantError
from recant_d2.utils.file_io import atomic_write, check_no_overwrite, compute_file_digest
from tests import formats


def test_overwrite_check_detects_every_alias_of_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input").write_text("data")
    (tmp_path / "copy").write_text("data")
    os.symlink("input", "symlink")
    os.link("input", "hardlink")
    for output in ["input", "symlink", "hardlink", "absent/../input"]:
        with pytest.raises(RecantError, match="is also an input"):
            check_no_overwrite([None, output], [None, "absent", tmp_path / "input"])
    check_no_overwrite(["copy", "new"], ["input", "new"])


def test_dataset_input_files_include_instances_and_images(tmp_path):
    paths = load_dataset(formats.write_refcoco(tmp_path)).list_input_files()
    expected = ["refs(unc).p", "instances.json", *formats.IMAGE_NAMES.values()]
    assert [os.path.basename(path) for path in paths] == expected


def test_atomic_write_keeps_symlink_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_failed_atomic_write_keeps_previous_content(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_atomic_write_does_not_replace_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(tmp_path / "pipe") as file:
            file.write(b"data")
        assert reader.read() == b"data"


def test_file_digest_follows_content(tmp_path):
    digests = []
    for content in (b"1", b"22", b"1"):
        (tmp_path / "file").write_bytes(content)
        digests.append(compute_file_digest(tmp_path / "file"))
    assert digests[0] == digests[2] != digests[1]
