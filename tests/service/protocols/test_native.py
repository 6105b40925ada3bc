import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.server import serve

ROWS = [{"id": 1, "word": "a", "tags": [1, 2, 3]}, {"id": 2, "word": "b", "tags": [4]}]


def answer(id, word, tags=(), x=-1):
    return {"same_id": id, "same_word": word, "same_x": x, "total": sum(tags)}


def strict_json(reply):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(reply.content.decode(), parse_constant=refuse)


def test_every_request_form_gives_the_same_answers(plain):
    expected = [answer(**row) for row in ROWS]
    post = plain.client.post
    reply = post("/predict", json={"instances": ROWS}).json()
    assert (reply["predictions"], reply["model"]) == (expected, "echo")
    assert post("/models/echo/predict", json=ROWS).json() == reply
    assert [post("/predict", json=row).json()["predictions"] for row in ROWS] == [[one] for one in expected]
    columns = post("/predict", json={"inputs": {name: [row[name] for row in ROWS] for name in ROWS[0]}}).json()
    assert columns["outputs"] == {name: [one[name] for one in expected] for name in expected[0]}


def test_no_rows_give_no_predictions(plain):
    assert plain.predict([]) == []
    assert plain.client.post("/models/root/predict", json={"inputs": {"x": []}}).json()["outputs"] == []


def test_context_is_the_same_as_the_expanded_rows(plain):
    def ask(user):
        return plain.predict([{"id": item} for item in range(3)], context={"word": user, "tags": [len(user)]})

    users = ["u" * length for length in range(1, 21)]
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(ask, users)) == [[answer(item, user, [len(user)]) for item in range(3)] for user in users]


@pytest.mark.parametrize("spell", [int, str])
def test_ids_stay_exact(plain, spell):
    ids = [2**53, 2**53 + 1, -(2**63), 2**63 - 1, 0, -1]
    answers = plain.predict([{"id": spell(id), "word": ""} for id in [*ids, 2**64 - 1]])
    assert [one["same_id"] for one in answers] == [*ids, -1]


def test_strings_reach_the_graph_unchanged(plain):
    words = ["a", "a\0b", "a\0", "", "中文", "é", "e\u0301"]
    assert [one["same_word"] for one in plain.predict([{"id": 0, "word": word} for word in words])] == words


def test_floats_are_read_back_as_the_same_float32(plain):
    values = [555557.5, 0.96, 1e-30]
    answers = plain.predict([{"id": 0, "word": "", "x": value} for value in values])
    assert [np.float32(one["same_x"]) for one in answers] == [np.float32(value) for value in values]


def test_bare_nan_is_missing_and_a_byte_order_mark_is_harmless(plain):
    reply = plain.client.post("/predict", content=b'\xef\xbb\xbf{"id": 1, "word": "a", "x": NaN}')
    assert reply.json()["predictions"] == [answer(1, "a")]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('[{"id": 0, "word": ""}, {"id": 1.5}]', "instances[1].id: 1.5 is not an integer id"),
        ('[{"id": 9007199254740993.0}]', "instances[0].id: 9007199254740992.0 is a float too large"),
        ('[{"id": 1e18}]', "send it as an integer or a string"),
        ('[{"id": true}]', "instances[0].id: true is not an integer id"),
        ('[{"id": 18446744073709551616}]', "instances[0].id: 18446744073709551616 does not fit 64 bits"),
        ('[{"id": -9223372036854775809}]', "does not fit 64 bits"),
        ('[{"x": 1e39}]', "instances[0].x: 1e+39 does not fit float32"),
        ('[{"x": 1e999}]', "instances[0].x: Infinity does not fit float32"),
        ('[{"tags": [1, null]}]', "instances[0].tags[1]: a list cannot hold null"),
        ('[{"word": "a"}]', "instances[0].id: is missing"),
        ('[{"Tag": []}]', 'instances[0]: unknown feature "Tag"; the nearest known one is "tags"'),
        ('[{"word": "\\ud800"}]', 'instances[0].word: "\\ud800" holds half of a surrogate pair'),
        ('[{"\\ud800": 1}]', 'unknown feature "\\ud800"'),
        ('{"instances": [{"id": 1}], "context": {"id": 2}}', "instances[0].id: is also in the context"),
        ('{"instances": [], "context": {"id": "x"}}', 'context.id: "x" is not an integer id'),
        ('{"instances": [], "contxt": {}}', 'unknown key "contxt"'),
        ('{"instances": [], "inputs": {}}', "not both"),
        ('{"instances": {"id": 1}}', "instances: an object is not a list of rows"),
        ('{"inputs": {"id": [1, 2], "word": ["a"]}}', "inputs.word: has 1 rows, but id has 2"),
        ('{"inputs": {"id": [1, "x"]}}', 'inputs.id[1]: "x" is not an integer id'),
        ('{"instance": []}', 'rows go under "instances"'),
        ('{"label": 1}', "the model takes id, word, x, tags; --ignore-unknown-features"),
        ("[7]", "instances[0]: 7 is not a row"),
        ("{}", "names no feature"),
        ("", "not valid JSON"),
        ('{"id": 1,\n}', "line"),
        ('{"id": ' + "9" * 5000 + "}", "too many digits"),
        (b'{"word": "\xff"}', "not UTF-8"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_bad_input_gets_400_with_its_place_and_cause(plain, body, message):
    reply = plain.client.post("/predict", content=body)
    assert reply.status_code == 400
    assert message in strict_json(reply)["error"]


@pytest.mark.parametrize(
    ("document", "flag"),
    [
        ([{"id": 0, "word": ""}] * 51, "--max-request-rows"),
        ({"inputs": {"id": [0] * 51}}, "--max-request-rows"),
        ({"tags": [0] * 501}, "--max-list-values"),
        ({"word": "a" * 101}, "--max-string-chars"),
        ({"instances": [{"id": 0}] * 10, "context": {"word": "", "tags": [0] * 300}}, "--max-request-values"),
        ({"tags": json.loads("[" * 40 + "]" * 40)}, "--max-nesting"),
        ({"word": "a" * 100_000}, "--max-body-bytes"),
    ],
)
def test_request_over_a_limit_gets_413_with_the_flag(plain, document, flag):
    reply = plain.client.post("/predict", json=document)
    assert (reply.status_code, flag in reply.json()["error"]) == (413, True)


def test_chunked_body_is_limited_too(plain):
    assert plain.client.post("/predict", content=iter([b" " * 60_000] * 2)).status_code == 413


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("POST", "/models/nope/predict", 404), ("GET", "/nope", 404), ("GET", "/predict", 405)],
)
def test_wrong_address_gets_a_json_error(plain, method, path, status):
    reply = plain.client.request(method, path)
    assert (reply.status_code, list(reply.json())) == (status, ["error"])


def test_concurrent_requests_each_get_their_own_rows(plain):
    generator = random.Random(0)
    sizes = [generator.randint(1, 5) for _ in range(200)] + [50]
    requests = [
        [{"id": generator.getrandbits(63), "word": f"{at}", "tags": [at] * row} for row in range(size)]
        for at, size in enumerate(sizes)
    ]
    with ThreadPoolExecutor(50) as pool:
        assert list(pool.map(plain.predict, requests)) == [[answer(**row) for row in rows] for rows in requests]


def test_bad_neighbours_in_a_batch_fail_alone(plain_folder):
    bodies = ['{"x": 9}', '{"x": -1}', '{"x": "\\ud800"}', '{"x": 16}']
    with serve(plain_folder / "root.onnx", "--max-wait-ms", 60_000, "--max-batch-rows", 3) as server:
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda body: server.client.post("/predict", content=body), bodies))
        assert (server.metric("batch_rows_count"), server.metric("batch_rows_sum")) == (1, 3)
    assert [reply.status_code for reply in replies] == [200, 500, 400, 200]
    assert [strict_json(reply).get("predictions") for reply in replies] == [[3], None, None, [4]]
    assert "'root' is not finite" in replies[1].json()["error"]
