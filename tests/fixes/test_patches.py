import os
import subprocess
from pathlib import Path

import pytest

from tensorsan.fixes import patches

FILES = {
    "plain.py": b"a = 1\nb = 2\n",
    "with space.py": b"a = 1\r\nb = 2\r\n",
    "deep/böm.py": b"\xef\xbb\xbfa = 1\nb = 2",
    'quo"te\t.py': b"# coding: latin-1\n# \xe9\x0c\ra = 1\n",
    "old_mac.py": b"a = 1\rb = 2\r",
}


def changes_in(folder):
    for name, data in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return {str(folder / name): (data, data.replace(b"= 1", b"= 3")) for name, data in FILES.items()}


def contents(changes):
    return [Path(path).read_bytes() for path in changes]


@pytest.mark.parametrize("in_repository", [False, True])
def test_git_applies_the_diff(tmp_path, in_repository):
    folder = tmp_path / "part"
    changes = changes_in(folder)
    if in_repository:
        subprocess.run(["git", "init", "-q", tmp_path], check=True)
    subprocess.run(["git", "apply"], input=patches.diff(changes, str(folder)), cwd=folder, check=True)
    assert contents(changes) == [after for _, after in changes.values()]


def test_a_file_outside_the_folder_moves_the_base_up():
    assert patches.base_of({"/a/lib/x.py": (b"", b"")}, "/a/app") == "/a"
    assert patches.base_of({"/a/app/lib/x.py": (b"", b"")}, "/a/app") == "/a/app"


@pytest.mark.parametrize("obstacle", ["changed", "read-only", "gone"])
def test_no_file_is_written_unless_all_can_be(tmp_path, obstacle):
    changes = changes_in(tmp_path)
    last = tmp_path / "old_mac.py"
    {"changed": lambda: last.write_text("x"), "read-only": lambda: last.chmod(0o444), "gone": last.unlink}[
        obstacle
    ]()
    names = sorted(os.listdir(tmp_path))
    with pytest.raises(patches.WriteError, match="old_mac"):
        patches.write(changes)
    assert contents(list(changes)[:-1]) == list(FILES.values())[:-1]
    assert sorted(os.listdir(tmp_path)) == names


def test_all_files_are_written(tmp_path):
    changes = changes_in(tmp_path)
    patches.write(changes)
    assert contents(changes) == [after for _, after in changes.values()]
