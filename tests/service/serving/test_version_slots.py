import pytest

from rawserve.serving.metrics.store import CellStore
from rawserve.serving.metrics.version_slots import VersionSlots, series_by_version


class Interrupted:
    """Another worker's region, which that worker changes just before the scraper's pass of this number."""

    def __init__(self, region, number, change):
        self._region, self._passes_left, self._change = region, number, change

    def __iter__(self):
        self._passes_left -= 1
        if not self._passes_left:
            self._change()
        return iter(self._region)


@pytest.mark.parametrize("is_reused", [False, True])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_scrape_never_shows_a_new_version_under_another_name(number, is_reused):
    slots = VersionSlots(store := CellStore())

    def set_live(version, value):
        store.cells(slots.take("m", version).series("model_info", "cpu"))[0] = value

    def shown(region):
        return {series.labels[1] for series, _ in series_by_version([region])}

    if is_reused:
        set_live("100", 0)
    assert shown(Interrupted(store.own, number, lambda: set_live("7", 1))) <= {"7"}
    assert shown(store.own) == {"7"}
