"""A record grows in place, and has one writer."""

from contextlib import closing

import pytest

from compilezoo.errors import UsageError
from compilezoo.results.journal import Journal
from compilezoo.results.record import RunRecord
from records import record, result


def test_journal_is_a_record_after_every_result_and_never_rewritten(tmp_path):
    with closing(Journal(path := tmp_path / "run.json")) as journal:
        journal.start(record().environment)
        inode, results = path.stat().st_ino, []
        for seed in range(3):
            assert (found := RunRecord.read(path)).date
            assert found.model_copy(update={"date": None}) == record(*results, complete=False)
            results.append(result("Ü", seed=seed, notes=["\n]}\n"]))
            journal.add(results[-1])
    assert (RunRecord.read(path).results, path.stat().st_ino) == (results, inode)


def test_a_second_writer_is_refused_until_the_first_has_ended(cli, tmp_path):
    record(result()).write(path := tmp_path / "run.json")
    (tmp_path / "link.json").symlink_to(path)
    with closing(Journal(path)):
        code, output = cli("check", "llama", "--json=link.json")
        assert (code, "another run is writing it" in output) == (2, True)
        with pytest.raises(UsageError, match="another run"):
            record().write(path)
    assert RunRecord.read(path).results == [result()]
    record().write(path)
    assert not list(tmp_path.glob(".*"))
