import stat

import pytest

from compjax.io.atomic import replacing


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path, mode):
    target, link = tmp_path / "file", tmp_path / "link"
    target.write_text("old")
    target.chmod(mode)
    link.symlink_to(target)
    with replacing(link) as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", mode)
    assert link.is_symlink()


def test_a_new_file_gets_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    with replacing(tmp_path / "new") as scratch:
        scratch.write_text("new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode
