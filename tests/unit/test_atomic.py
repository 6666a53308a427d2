import os

import pytest

from mpiamp import InputError
from mpiamp.io.atomic import replacing


def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path):
    (real := tmp_path / "real.txt").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link.txt").symlink_to(real)
    with replacing(link) as temporary:
        temporary.write_text("new")
        assert (real.read_text(), temporary.suffix) == ("old", ".txt")
    assert (real.read_text(), real.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o640, True)


@pytest.mark.parametrize(("raised", "seen"), [(OSError(28, "Full"), InputError), (KeyError(), KeyError)])
def test_a_failure_changes_nothing(tmp_path, raised, seen):
    (path := tmp_path / "r.txt").write_text("old")
    with pytest.raises(seen), replacing(path) as temporary:
        temporary.write_text("half")
        raise raised
    assert (os.listdir(tmp_path), path.read_text()) == (["r.txt"], "old")
