import re
from pathlib import Path

from rawserve.signature import refusals

SOURCES = Path(__file__).parents[3] / "service/core/src"


def test_every_fault_of_the_core_has_words_and_all_words_have_a_fault():
    source = "".join(path.read_text().partition("#[cfg(test)]")[0] for path in SOURCES.rglob("*.rs"))
    codes = set(re.findall(r'(?:fault!|fatal!|Fault::new)\(\s*"(\w+)"', re.sub(r"//.*", "", source)))
    worded = {*refusals._CAUSES, *refusals._OVER_LIMIT, *refusals._TOO_LARGE}
    worded |= {"unknown_feature", "unknown_key", "no_known_feature", "outside_table"}
    # `raised` carries a Python exception, which has its own words.
    assert codes - {"raised"} == worded
