import pytest

from rawmodel.drafts import replacing


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_draft_and_the_files_beside_it_arrive_only_at_the_end(tmp_path):
    (target := tmp_path / "model").write_text("old")
    with replacing(target, ValueError) as draft:
        draft.write_text("new")
        draft.with_name("tables").write_text("rows")
        assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["old"]
    assert contents(tmp_path) == {"model": "new", "tables": "rows"}


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path):
    def write(target):
        with replacing(target, ValueError) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (target := tmp_path / "model").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(target)
    assert contents(tmp_path) == {"model": "old"}


def test_a_target_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=r"cannot write .*model"), replacing(tmp_path / "file/model", ValueError):
        pass
