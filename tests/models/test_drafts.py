import os
import stat
import subprocess
import sys
import time

import pytest

from rawmodel.drafts import atomic_write


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_draft_and_the_files_beside_it_arrive_only_at_the_end(tmp_path):
    (target := tmp_path / "model").write_text("old")
    with atomic_write(target, ValueError) as draft:
        draft.write_text("new")
        draft.with_name("tables").write_text("rows")
        assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["old"]
    assert contents(tmp_path) == {"model": "new", "tables": "rows"}


def test_a_file_beside_a_hidden_target_arrives_too(tmp_path):
    with atomic_write(tmp_path / ".model", ValueError) as draft:
        draft.write_text("new")
        draft.with_name(".model.data").write_text("rows")
    assert contents(tmp_path) == {".model": "new", ".model.data": "rows"}


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path):
    def write(target):
        with atomic_write(target, ValueError) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (target := tmp_path / "model").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(target)
    assert contents(tmp_path) == {"model": "old"}


def test_a_target_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=r"cannot write .*model"), atomic_write(tmp_path / "file/model", ValueError):
        pass


def write(target, companion=None):
    with atomic_write(target, ValueError) as draft:
        draft.write_text("new")
        if companion:
            draft.with_name(companion).write_text("rows")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("wanted", [0o600, 0o440, 0o666])
def test_a_file_and_its_data_keep_the_mode_but_not_the_time(tmp_path, wanted):
    (target := tmp_path / "model.onnx").touch()
    target.chmod(wanted)
    os.utime(target, (1, 1))
    write(target, "model.abc.data")
    assert [mode(path) for path in tmp_path.iterdir()] == [wanted] * 2
    assert target.stat().st_mtime > 1


def test_a_data_file_that_was_more_private_than_its_model_stays_so(tmp_path):
    write(target := tmp_path / "model.v2.onnx", "model.v2.abc.data")
    (tmp_path / "usual").touch()
    assert mode(target) == mode(tmp_path / "model.v2.abc.data") == mode(tmp_path / "usual")
    (tmp_path / "model.v2.abc.data").chmod(0o600)
    write(target, "model.v2.def.data")
    assert (mode(target), mode(tmp_path / "model.v2.def.data")) == (mode(tmp_path / "usual"), 0o600)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root gives a file away")
def test_root_leaves_the_file_with_its_owner_and_group(tmp_path):
    (target := tmp_path / "model").touch(0o640)
    os.chown(target, 1234, 5678)
    write(target)
    assert (target.stat().st_uid, target.stat().st_gid, mode(target)) == (1234, 5678, 0o640)


def test_a_group_that_cannot_be_kept_does_not_pass_its_rights_on(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    (target := tmp_path / "model").touch(0o640)
    others = [5678] if os.geteuid() == 0 else sorted(set(os.getgroups()) - {target.stat().st_gid})
    if not others:
        pytest.skip("needs a second group")
    os.chown(target, -1, others[0])
    monkeypatch.setattr(os, "chown", refuse)
    write(target)
    assert mode(target) == 0o600


def test_a_killed_run_s_draft_is_removed_and_a_live_one_is_not(tmp_path):
    def kill_while_writing(target):
        program = "import os, pathlib, sys; from rawmodel.drafts import atomic_write\n"
        program += "with atomic_write(pathlib.Path(sys.argv[1]), ValueError): os.kill(os.getpid(), 9)"
        assert subprocess.run([sys.executable, "-c", program, target]).returncode == -9
        return set(tmp_path.glob(".draft-*"))

    [other] = kill_while_writing(tmp_path / "other")
    target = tmp_path / "model"
    assert len(kill_while_writing(target)) == 2
    with atomic_write(target, ValueError) as live:
        live.write_text("last")
        write(target)
    assert (target.read_text(), set(tmp_path.iterdir())) == ("last", {target, other})
    os.utime(other / ".lock", (time.time() - 10**6,) * 2)
    write(target)
    assert list(tmp_path.iterdir()) == [target]
