"""import-linter holds the Python packages' layers, and this the crate's."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "service/core/src"


def test_no_modules_of_the_crate_import_each_other_in_a_circle():
    modules, imports = {path.stem for path in SOURCE.iterdir()} - {"lib"}, defaultdict(set)
    for path in SOURCE.rglob("*.rs"):
        module = Path(path.relative_to(SOURCE).parts[0]).stem
        for group, single in re.findall(r"crate::(?:\{([^}]*)\}|(\w+))", path.read_text(encoding="utf-8")):
            imports[module] |= {single, *re.findall(r"\w+", group)} & modules - {module}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("value") < order.index("fault") < order.index("columns") < order.index("collate")
