from pathlib import Path

from rawserve.cli.settings import Settings, flag_of

PAGE = Path(__file__).parents[2] / "docs/settings.md"


def table_rows():
    for name, field in Settings.model_fields.items():
        default = field.default
        shown = "" if default is None else "off" if default is False else "on" if default is True else default
        yield f"| `{'PATH' if name == 'path' else flag_of(name)}` | {shown} | {field.description} |"


def test_settings_page_lists_every_setting_as_the_code_has_it():
    assert [line for line in PAGE.read_text().splitlines() if line.startswith(("| `--", "| `PATH"))] == list(
        table_rows()
    )
