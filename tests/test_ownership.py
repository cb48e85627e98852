"""A file is Pinwright's only while it has the content that was recorded."""

import os
import shutil
from pathlib import Path

import pytest

from pinwright.store import created
from support import TESTS


def edit_in_secret(path, data):
    """Changes a file's content, and neither its size nor its date."""
    before = path.stat()
    path.write_bytes(path.read_bytes()[: -len(data)] + data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def released(home):
    """The home that format 3 wrote."""
    return Path(shutil.copytree(TESTS / "stored/format-3/home", home, dirs_exist_ok=True))


def test_a_file_is_rewritten_until_the_user_changes_it(home):
    path = home / "clients/a/claude.json"
    assert created.write(path, "first") and created.write(path, "second")
    edit_in_secret(path, b"!")
    assert not created.write(path, "third")
    created.delete([path])
    assert path.read_text() == "secon!" and created.files_in(path.parent) == []
    path.unlink()
    assert created.write(path, "third") and path.read_text() == "third"


def test_a_clients_file_with_no_recorded_content_is_kept_unless_it_is_what_we_would_write(released):
    path = released / "clients/connected/claude.json"
    text = path.read_bytes().decode()
    assert not created.write(path, "new") and path.read_bytes().decode() == text
    assert created.write(path, text) and created.write(path, "new")
