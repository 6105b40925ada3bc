"""Calls that arrive together go to the queue together, and none waits for ever on another."""

import asyncio
import os

import psutil

from rawserve.grpc import gathering
from rawserve.grpc.gathering import Gathering
from tests.grpc_client import connected, first_output, infer, raw_request
from tests.server import COMMAND, serve


async def waiting_for_the_next(calls):
    """A call that has its message just as another begins."""
    task = asyncio.create_task(calls.wait())
    await asyncio.sleep(0)
    calls.note_call()
    for _ in range(20):
        await asyncio.sleep(0)
    assert not task.done()
    return task


def test_the_last_call_of_a_chain_frees_the_others_even_if_one_was_cancelled(monkeypatch):
    monkeypatch.setattr(gathering, "_LONGEST_WAIT_S", 3600)

    async def run():
        calls = Gathering()
        first, second, third = [await waiting_for_the_next(calls) for _ in range(3)]
        second.cancel()
        await calls.wait()
        await asyncio.sleep(0)
        return [task.done() and not task.cancelled() for task in (first, second, third)]

    assert asyncio.run(run()) == [True, False, True]


def test_a_call_goes_on_when_the_next_ones_message_never_comes(monkeypatch):
    monkeypatch.setattr(gathering, "_LONGEST_WAIT_S", 0.5)

    async def run():
        return await asyncio.wait([await waiting_for_the_next(Gathering())], timeout=60)

    done, pending = asyncio.run(run())
    assert (len(done), pending) == (1, set())


def test_calls_that_wait_in_the_socket_share_batches_on_one_core(plain_folder):
    """This fails if grpcio comes to need more turns of the loop to begin a call."""
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *COMMAND]
    with serve(plain_folder / "root.onnx", "--grpc-port=0", command=command) as server, connected(server) as channel:
        infer(channel)(request := raw_request(x=[4.0]))
        (process := psutil.Process(server.process.pid)).suspend()
        calls = [infer(channel).future(request) for _ in range(100)]
        process.resume()
        assert [first_output(call.result()) for call in calls] == [[2]] * 100
        assert server.metric("batch_rows_count") < 50
