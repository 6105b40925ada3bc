"""Keeps release 1's pickles loadable.

`torch.save(model)` and `pickle.dumps(features)` store the module and name of each class. A `state_dict` does not.
"""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_KINDS = "rawmodel.features.kinds"

# For each module of release 1, where its classes are now.
_MOVED: dict[str, dict[str, str]] = {
    "rawmodel.kinds": {},
    "rawmodel.kinds.lists": {
        name: f"{_KINDS}:{name}" for name in ("CategoryList", "IdList", "NumberList", "Text", "VectorList")
    },
    "rawmodel.kinds.scalars": {name: f"{_KINDS}:{name}" for name in ("Category", "Id", "Number", "Vector")},
    "rawmodel.nn.batch": {name: f"rawmodel.features.batch:{name}" for name in ("Batch", "Ragged")},
    "rawmodel.pretrained": {"Given": "rawmodel.features.pretrained:ProvidedArray"},
    "rawmodel.spec": {"Spec": "rawmodel.features.spec:Spec"},
    "rawmodel.tallies": {"Statistics": "rawmodel.features.tallies:Statistics"},
    "rawmodel.vocabulary": {
        name: f"rawmodel.features.vocabulary:{name}" for name in ("IdVocabulary", "StringVocabulary")
    },
}


def register_old_modules() -> None:
    """Each stand-in imports a class only when a pickle asks for it, since some need torch."""
    for path in _MOVED:
        module = sys.modules[path] = ModuleType(path)
        vars(module)["__getattr__"] = partial(_find_class, path)


def _find_class(path: str, name: str) -> Any:
    if name not in _MOVED[path]:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    return resolve_name(_MOVED[path][name])
