from html.parser import HTMLParser

import numpy as np
import pytest

from rawmodel.training.metrics import calibration
from rawmodel.training.reporting.report import write_report
from tests.models.training.runs import clicks, fit

ODD = '<img src=x onerror="alert(1)">&amp;</td>'
LABELS = {"binary": lambda row: row["y"], "multiclass": lambda row: f"{ODD}{row['y']}{row['item'] == 'i1'}"}
LABELS["regression"] = lambda row: row["y"] * 1e6 + int(row["item"][1:]) / 7


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts += filter(None, [data.strip()])


@pytest.fixture(scope="module", params=LABELS)
def run(request, tmp_path_factory):
    rows = [row | {ODD: None, "y": LABELS[request.param](row)} for row in clicks(1000)]
    return fit(tmp_path_factory.mktemp("report"), rows, spec="training: {epochs: 4}", split_by="time")


def test_the_page_has_every_score_feature_and_note_as_text_and_loads_nothing(run, tmp_path):
    write_report(run.trained, run.log, ODD, tmp_path / "a.html")
    page = Page((tmp_path / "a.html").read_text())
    assert page.tags.isdisjoint({"img", "script", "link"})
    assert page.attributes.isdisjoint({"src", "href", "onerror"})
    for score in run.trained.evaluation.scores:
        cells = page.texts[page.texts.index(score.name) :][1:3]
        assert [float(cell.replace(",", "")) for cell in cells] == pytest.approx(score[1:], rel=1e-3)
    assert page.texts[page.texts.index(ODD) :][:6] == [ODD, "category", "0", "0.0%", "100.0%", "100.0%"]
    assert page.texts.index("user") < page.texts.index(ODD)
    assert run.log.notes
    assert all(f"Note: {note}" in page.texts for note in run.log.notes)


def test_features_that_decide_the_label_matter_most(run):
    found = run.trained.evaluation.importances
    assert min(found["user"], found["item"]) > 5 * max(abs(found["time"]), abs(found[ODD]))


def test_calibration_bins_hold_equal_weight():
    found = calibration(np.array([0.9, 0.1, 0.3]), np.array([1, 0, 1]), np.array([4, 3, 1]), 2)
    np.testing.assert_allclose(found, [(0.15, 0.25), (0.9, 1)])
