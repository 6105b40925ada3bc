from loadtest.soak import grpc_traffic
from loadtest.soak.model import has_bonus
from loadtest.soak.run import soak
from loadtest.soak.traffic import KINDS


def test_mixed_traffic_through_reloads_and_broken_files_gets_no_wrong_answer_and_loses_no_good_request():
    # The wait joins the clients' requests into shared batches, and gives the ones that leave time to do so.
    result = soak(seconds=6, seed=0, max_wait_ms=3, is_hard=False)
    refused = result.total(lambda ledger: ledger.refused)
    assert (result.wrong, result.lost, refused, result.stuck) == ([], [], {}, []), result.log[-3000:]
    assert set(result.total(lambda ledger: ledger.sent)) == {*KINDS, *grpc_traffic.KINDS}
    assert result.logged_lines > 0
    assert len(result.changes) == 9
    assert {has_bonus(version) for ledger in result.ledgers for version in ledger.versions} == {False, True}
    faults = "half write", "garbage", "wrong probe", "overwrite", "zeroed block", "copy in place"
    broken = sum(result.changes[name] for name in faults)
    assert "does not match its checksum" in result.log
    assert result.loads["failure"] >= broken
    assert "Traceback" not in result.log
