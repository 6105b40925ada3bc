"""The reference pages and the docstrings behind them, against the code."""

import doctest
import inspect
import pkgutil
import re

import pytest

import rawmodel
import rawserve
from rawserve.serving.metrics.families import FAMILIES
from tests.manual import ROOT
from tools.api_page import ROW, import_path

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name) for package in (rawserve, rawmodel) for name in package.__all__
}
WITH_EXAMPLES = PUBLIC | {"the loaded model": rawserve.artifact.model.Model}
API_ROWS = list(ROW.finditer((ROOT / "docs/api.md").read_text()))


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
    listed = [row["name"] for row in API_ROWS if re.fullmatch(r"raw\w+\.\w+", row["name"])]
    assert sorted(listed) == sorted(PUBLIC)


def arguments_of(function):
    """Its signature as a caller writes it, with no types and no `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


@pytest.mark.parametrize("row", API_ROWS, ids=lambda row: row["name"])
def test_api_page_gives_the_signature_and_summary_that_the_code_has(row):
    """A name whose row has no brackets, such as a property or an error, is one that the page shows no call for."""
    target = pkgutil.resolve_name(import_path(row["name"]))
    arguments = arguments_of(target) if row["arguments"] or inspect.isroutine(target) else ""
    assert row[0] == f"| `{row['name']}{arguments}` | {inspect.getdoc(target).splitlines()[0]} |"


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
