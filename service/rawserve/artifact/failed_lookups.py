"""Names the features at fault when a run fails at a table, an encoder or a guard.

After arbitrary arithmetic, only the run can tell that an index is past its table.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rawserve.artifact.dataflow.input_uses import NodeKey, Use
from rawserve.artifact.errors import RefusedValueError
from rawserve.artifact.repairs.guards import read_guard

_FAILED_NODE = re.compile(r"while running (\w+) node\. Name:'(.*?)' Status Message:")
_PAST_TABLE = re.compile("out of data bounds|Out of range value in index|invalid index found|Invalid Y argument")
_MAX_NAMED = 8


class FailedLookups:
    """Made from the uses of each feature's cells."""

    def __init__(self, uses: Mapping[str, Sequence[Use]]) -> None:
        self._places: dict[NodeKey, list[str]] = defaultdict(list)
        for name, cells in uses.items():
            by_node = defaultdict(list)
            for at, use in enumerate(cells):
                for node in use.lookups:
                    by_node[node].append(at)
            for node, places in by_node.items():
                self._places[node].append(f"{name}[{places[0]}]" if len(places) == 1 < len(cells) else name)

    def explain(self, error: Exception) -> RefusedValueError | None:
        """None for a failure that no feature's value is known to cause."""
        if not (failed := _FAILED_NODE.findall(text := str(error))):
            return None
        operator, name = failed[-1]  # A loop's own failure comes before that of the node in it.
        if guard := read_guard(name):
            operator, (cause, name) = "Tokenizer", guard
        elif "Unknown Category" in text:
            cause = "is not among the values that this model was trained on, and it takes no others"
        elif _PAST_TABLE.search(text):
            cause = "gives an index outside the table that the model reads with it; send a value that training had"
        else:
            return None
        places = self._places.get((operator, name))
        return RefusedValueError(cause, " or ".join(places[:_MAX_NAMED])) if places else None
