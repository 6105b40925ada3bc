from pathlib import Path

from rawserve.server.settings import VARIABLES_ONLY, Settings, flag_of

PAGE = Path(__file__).parents[2] / "docs/settings.md"


def table_rows():
    for name, field in Settings.model_fields.items():
        default = field.default
        shown = "" if default is None else "off" if default is False else "on" if default is True else default
        spelling = "PATH" if name == "path" else f"RAWSERVE_{name.upper()}" if name in VARIABLES_ONLY else flag_of(name)
        yield f"| `{spelling}` | {shown} | {field.description} |"


def test_settings_page_lists_every_setting_as_the_code_has_it():
    assert [line for line in PAGE.read_text().splitlines() if line.startswith("| `")] == list(table_rows())
