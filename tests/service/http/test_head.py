"""The short cuts for a head that repeats the last, or nearly, must agree with the parser, or leave the head to it."""

import gc
import random
import weakref

import pytest

from rawserve.http.parsing import HeadParser

LINES = [
    b"POST /predict HTTP/1.1",
    b"Host: a",
    b"Authorization: Bearer k",
    b"X-Request-ID: 1",
    b"x-routing-key: 2",
    b"traceparent: 3",
    b"Connection: keep-alive",
    b"Content-Length: 4",
]
VALUES = [b"7", b"007", b"a b", b"close", b"", b" 5", b"5 ", b"+5", b"1" * 20, b"a\nb: c", b"\0", b"\xe9", b"x" * 300]


def join(lines):
    return b"\r\n".join(lines) + b"\r\n\r\n"


def parsed(data):
    head, used = HeadParser(65536).read(data)
    return head, used, head.body_length()


def facts(head, start, length):
    headers = {name: value for name, value in head.headers.items() if name != b"content-length"}
    return head.route, head.keep_alive, head.reply_lines, head.routing_key, headers, start, length


def test_ids_keys_traces_and_the_length_may_differ():
    changed = (
        join(LINES).replace(b": 1", b": r 9").replace(b": 2", b": u").replace(b": 3", b": t").replace(b": 4", b": 55")
    )
    head, start, length = parsed(join(LINES))[0].varied_in(changed + b"{}", 65536)
    assert (head.request_id, head.routing_key, start, length) == (b"r 9", b"u", len(changed), 55)
    assert parsed(join(LINES))[0].varied_in(changed, len(changed) - 1) is None


@pytest.mark.parametrize("known", [LINES, [*LINES, b"X-Routing-Key: again"]], ids=["plain", "a header twice"])
def test_whatever_it_takes_is_what_the_parser_would_make_of_it_with_the_same_key_and_host(known):
    draw, head, taken = random.Random(0), parsed(join(known))[0], 0
    for _ in range(6000):
        lines = list(known)
        for at in draw.sample(range(len(lines)), draw.choice([1, 2])):
            name = draw.choice([lines[at].partition(b":")[0]] * 5 + [b"Transfer-Encoding", b"Host"])
            lines[at] = name + draw.choice([b": "] * 5 + [b":", b" : "]) + draw.choice(VALUES)
        if found := head.varied_in(join(lines), 65536):
            taken += 1
            assert facts(*found) == facts(*parsed(join(lines)))
            assert [lines[at] for at in (0, 1, 2, 6)] == [known[at] for at in (0, 1, 2, 6)]
    assert taken > 100


@pytest.mark.parametrize("body", [b"", b"{}", b"{\r\n\r\n}", b" " * 1000])
def test_a_repeat_gives_its_body_only_if_that_is_whole_and_nothing_follows(body):
    lines = [b"POST /predict?a=%20%d HTTP/1.1", b"Host: a", b"Content-Length: 4", b"Note: 100%"]
    head = parsed(join(lines))[0]
    request = join(lines).replace(b": 4", b": %d" % len(body)) + body
    assert head.pattern.whole_body(request) == body
    assert [head.pattern.whole_body(request[:end]) for end in range(len(request))] == [None] * len(request)
    others = [request + b" ", request * 2, request.replace(b"Host: a", b"Host: b"), request.replace(b"%20", b"%21")]
    assert [head.pattern.whole_body(other) for other in others] == [None] * len(others)


def test_a_head_that_was_not_remembered_is_never_repeated():
    assert parsed(join(LINES[:2]))[0].pattern.whole_body(b"\r\n\r\n") is None


@pytest.mark.parametrize("length", [*VALUES, b"0", b"9" * 11, b"9" * 12, b"-1", b"1\r\nContent-Length: 2"])
def test_a_repeat_has_the_length_that_the_parser_reads_or_is_left_to_the_parser(length):
    request = join(LINES).replace(b": 4", b": " + length)
    found = parsed(join(LINES))[0].pattern.find(request + b"{}")
    assert found == (parsed(request)[1:] if length in (b"0", b"7", b"007", b"9" * 11) else None)


def test_heads_are_shared_only_if_nothing_but_their_length_differs_and_only_while_in_use():
    first = parsed(join(LINES))[0].shared()
    assert parsed(join([*LINES[:-1], b"Content-Length: 123"]))[0].shared() is first
    for changed in (join([*LINES[:at], line + b"x", *LINES[at + 1 :]]) for at, line in enumerate(LINES[1:-1], 1)):
        head = parsed(changed)[0]
        assert head.shared() is head
    is_kept = weakref.ref(first)
    del first
    gc.collect()
    assert is_kept() is None
