import json
import re
from pathlib import Path

import pytest

README = (Path(__file__).parents[2] / "README.md").read_text()


def test_request_in_the_readme_gets_the_answer_that_it_prints(demo):
    path, body, printed = re.search(r"\$ curl -s localhost:8000(\S+) -d '(.*)'\n(.*)", README).groups()
    expected = json.loads(printed)
    reply = demo.client.post(path, content=body, headers={"content-type": "application/x-www-form-urlencoded"})
    assert reply.json() == expected | {"predictions": pytest.approx(expected["predictions"], abs=1e-6)}
