import asyncio

import pytest

from rawserve.http import scheduler


@pytest.mark.parametrize(("reading_ms", "expected"), [(0, 4), (6, 12), (500, 20)])
def test_waiting_work_gets_twice_the_time_that_reading_overran_within_bounds(monkeypatch, reading_ms, expected):
    """Each piece of work takes a millisecond, on a clock that the test moves."""
    done = []
    monkeypatch.setattr(scheduler, "monotonic", lambda: (4 + reading_ms + len(done) * 1.001) / 1000)

    async def one_turn():
        shared = scheduler.FairScheduler()
        assert shared.renew(0)
        for _ in range(100):
            shared.wait("clicks", lambda: done.append(None))
        await asyncio.sleep(0)
        return len(done)

    assert asyncio.run(one_turn()) == expected
