"""`/invocations`, as an endpoint and a batch transform call it. The model takes square roots."""

import json

import pytest

from tests.server import serve, wait_for

LINES = {"content-type": "application/jsonlines", "accept": "application/jsonlines"}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    return tmp_path_factory.mktemp("scored")


@pytest.fixture(scope="module")
def server(plain_folder, scored):
    flags = "--max-request-rows=700", "--max-request-values=650", "--max-batch-rows=100", "--prediction-log-file-s=0.1"
    with serve(plain_folder / "root.onnx", *flags, "--prediction-log", scored) as server:
        yield server


def invoke(server, text, headers=LINES):
    return server.client.post("/invocations", content=text.encode(), headers=headers)


def replies(reply):
    assert (reply.headers["content-type"], reply.text[-1]) == ("application/jsonlines", "\n"), reply.text
    return list(map(json.loads, reply.content.splitlines()))


@pytest.mark.parametrize("headers", [LINES, {"content-type": "application/json"}, {}])
@pytest.mark.parametrize(
    ("start", "between", "end"), [("", "\n", "\n"), ("", "\n", ""), ("\ufeff", "\r\n", "\r\n\r\n")]
)
def test_each_line_gets_a_line_in_order(server, headers, start, between, end):
    text = start + between.join(json.dumps({"x": number**2}) for number in range(600)) + end
    assert [each["predictions"] for each in replies(invoke(server, text, headers))] == [[n] for n in range(600)]


def test_a_line_gets_what_predict_gives_for_it_whether_or_not_it_comes_alone(server):
    kept = {"instances": [{"key": "a\u2028\n"}], "context": {"x": 16}, "parameters": {"keep": ["key"]}}
    bodies = [{"x": 4}, {"instances": [{"x": 9}]}, kept, {"inputs": {"x": [25]}}, [{"x": 36}]]
    expected = [server.client.post("/predict", json=body).text + "\n" for body in bodies]
    lines = [json.dumps(body, ensure_ascii=False) + "\n" for body in bodies]
    assert invoke(server, "".join(lines)).text == "".join(expected)
    assert [invoke(server, line).text for line in lines] == expected


def test_one_json_value_on_many_lines_is_still_one_request(server):
    reply = invoke(server, json.dumps([{"x": 4}, {"x": 9}], indent=0), {})
    assert (reply.headers["content-type"], reply.json()["predictions"]) == ("application/json", [2, 3])


@pytest.mark.parametrize(
    ("last", "status", "start"),
    [
        ('{"x": "a"}', 400, 'line 3: x: "a" is not a number'),
        ('{"y": 1}', 400, 'line 3: unknown feature "y"'),
        ('{"x": 1', 400, "line 3: not valid JSON: it ends while parsing an object at column 7"),
        ('{"x": 1\n{"x": 1}', 400, "line 3: not valid JSON: it ends while parsing an object at column 7"),
        ('\n{"x": 1}', 400, "line 3: is blank"),
        ('{"x": 1},\n{"x": 1}', 400, "line 3: not valid JSON"),
        ('{"x": 1}, {"x": 1}', 400, "line 3: not valid JSON"),
        ('{"x": 1}, null', 400, "line 3: not valid JSON"),
        ('{"x": "\n{"}', 400, "line 3: not valid JSON"),
        ("{}", 400, "line 3: "),
        ('[{"x": 1}, {"x": 1}]', 400, "line 3: has 2 rows"),
        ('{"instances": [{"x": 1}], "parameters": {"explain": true}}', 400, "line 3: explain"),
        ('{"x": 1}\n' * 698, 413, "line 651: brings the request to 651 values"),
        ('{"x": 1}\n' * 699, 413, "the body has 701 lines"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusal_names_the_line(server, last, status, start):
    reply = invoke(server, '{"x": 1}\n' * 2 + last)
    assert (reply.status_code, reply.json()["error"][: len(start)]) == (status, start)


@pytest.mark.parametrize("lines", [['{"x": 4}', "{}"], ['{"x": 4, "y": [1', '{"x": 9}]}'], ['{"x": 4}', '{"y": 1}']])
@pytest.mark.parametrize("flags", [(), ("--ignore-unknown-features",)])
def test_lines_that_would_pass_as_one_list_are_still_refused(plain_folder, lines, flags):
    with serve(plain_folder / "root.onnx", *flags) as server:
        assert invoke(server, "\n".join(['{"x": 1}', *lines])).status_code == 400


def test_each_line_is_a_row_of_the_prediction_log(server, scored):
    def logged():
        lines = [json.loads(line) for file in scored.glob("[!.]*") for line in file.read_bytes().splitlines()]
        return [(each["_row"], each["x"], each["_prediction"]) for each in lines if each["_request_id"] == "batch"]

    invoke(server, '{"x": 49}\n{"context": {"x": 64}, "instances": [{}]}\n', {"x-request-id": "batch"})
    assert wait_for(logged) == [(0, 49, 7), (1, 64, 8)]
