"""The reference pages and the docstrings behind them, against the code."""

import doctest
import re

import pytest

import rawmodel
import rawserve
from rawserve.serving.metrics.families import FAMILIES
from tests.manual import ROOT

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name) for package in (rawserve, rawmodel) for name in package.__all__
}
WITH_EXAMPLES = PUBLIC | {"the loaded model": rawserve.artifact.model.Model}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    runner, report = doctest.DocTestRunner(), []
    for test in doctest.DocTestFinder().find(WITH_EXAMPLES[name], name, globs={}):
        runner.run(test, out=report.append)
    assert runner.tries, "its docstring has no example"
    assert not runner.failures, "".join(report)


def test_api_page_has_every_public_name():
    listed = re.findall(r"^::: (\w+\.\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(PUBLIC)


def test_metrics_page_has_every_metric_with_its_labels():
    """Its three tables are by model, by worker and by version, and leave those labels out."""
    tables = (ROOT / "docs/monitoring.md").read_text().split("| Metric | Labels | Meaning |")[1:]
    listed = [
        {name: re.findall(r"\w+", labels) for name, labels in re.findall(r"^\| `([a-z_]+)` \|(.*?)\|", table, re.M)}
        for table in tables
    ]
    expected = [{}, {}, {}]
    for name, family in FAMILIES.items():
        table = 2 if family.is_by_version else 0 if family.has_model else 1
        expected[table][name] = [label for label in family.labels if label != "version"]
    assert listed == expected
