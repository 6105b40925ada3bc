import subprocess
from pathlib import Path

import pytest

from rawserve.server.settings import VARIABLES_ONLY, Settings, flag_of
from tests.server import COMMAND, serve

PAGE = Path(__file__).parents[3] / "docs/settings.md"


def table_rows():
    for name, field in Settings.model_fields.items():
        default = field.default
        shown = "" if default is None else "off" if default is False else "on" if default is True else default
        spelling = "PATH" if name == "path" else f"RAWSERVE_{name.upper()}" if name in VARIABLES_ONLY else flag_of(name)
        yield f"| `{spelling}` | {shown} | {field.description} |"


def test_settings_page_lists_every_setting_as_the_code_has_it():
    assert [line for line in PAGE.read_text().splitlines() if line.startswith("| `")] == list(table_rows())


@pytest.mark.parametrize("flag", ["--fast-lane", "--no-fast-lane"])
def test_flag_that_has_no_effect_is_still_taken_and_listed(plain_folder, flag):
    assert flag in subprocess.check_output([*COMMAND, "serve", "--help"], text=True)
    with serve(plain_folder / "root.onnx", flag) as server:
        assert server.predict([{"x": 4}]) == [2]
