import re
from pathlib import Path

import yaml

from rawserve.settings import VARIABLES_ONLY, Settings, flag_of

ROOT = Path(__file__).parents[3]
PAGE = ROOT / "docs/settings.md"


def table_rows():
    for name, field in Settings.model_fields.items():
        default = field.default
        shown = "" if default is None else "off" if default is False else "on" if default is True else default
        spelling = "PATH" if name == "path" else f"RAWSERVE_{name.upper()}" if name in VARIABLES_ONLY else flag_of(name)
        yield f"| `{spelling}` | {shown} | {field.description} |"


def test_settings_page_lists_every_setting_as_the_code_has_it():
    assert [line for line in PAGE.read_text().splitlines() if line.startswith("| `")] == list(table_rows())


def test_memory_formula_holds_the_defaults_and_the_chart_has_room_for_its_sum():
    text = (ROOT / "docs/operations.md").read_text()
    names, parts = Settings.model_construct().model_dump() | {"M": 1}, []
    for formula, shown in re.findall(r"^\| [\w ]+ \| (.+) \| (\d+) MB \|$", text, re.MULTILINE):
        for sign, python in {
            "`": "",
            "\N{MULTIPLICATION SIGN}": "*",
            " KiB": "*1024",
            " MiB": "*2**20",
            " MB": "*1e6",
        }.items():
            formula = formula.replace(sign, python)
        parts.append(eval(formula, names))
        assert round(parts[-1] / 1e6) == int(shown), formula
    assert len(parts) == 10
    del parts[6:]  # The chart's defaults use none of the others.
    assert f"the first six come to {sum(parts) / 1e9:.1f} GB" in text
    chart = yaml.safe_load((ROOT / "deploy/helm/rawserve/values.yaml").read_text())
    assert not [name for name in chart["settings"] if name.startswith("max_") or name == "workers"]
    each_string, each_byte = map(int, re.search(r"vocabularies \| (\d+) \+ (\d+) ", text).groups())
    room = int(chart["resources"]["requests"]["memory"].removesuffix("Gi")) * 2**30 - sum(parts) - 2 * 150e6
    for file, strings in [(400e6, 0), (200e6, 1e6)]:
        assert 4 * file + 2 * strings * (each_string + 20 * each_byte) <= room
