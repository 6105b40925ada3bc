"""The warning for a feature with far more unknown values than usual, with examples that show why."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from rawserve.artifact.model import Model
from rawserve.signature.batch import Batch
from rawserve.signature.errors import show
from rawserve.signature.features import Feature, Scalar

_NOTABLE_RISE = 0.3
_RATE_WITHOUT_VALIDATION = 0.5
_SAMPLED_VALUES, _SHOWN_VALUES, _COMPARED_KEYS = 4096, 3, 20_000
_COMPARED_CHARS = 200
"""Comparing and normalising both take time that grows as the square of a string's length."""
_KEEP_VALUES = {"Cast", "Concat", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


class UnknownValues:
    """Counts each feature's unknown values, and keeps a sample of those that are notable."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._values: Counter[str] = Counter()
        self._unknown: Counter[str] = Counter()
        self._samples: dict[str, list[Any]] = defaultdict(list)

    def add(self, batch: Batch, unknown: Sequence[int]) -> None:
        signature = self._model.signature
        for name, count in zip(self._model.manifest.counted, unknown, strict=True):
            position = signature.positions[name]
            values, present = batch.tensors[_tensor(signature.features[position])], batch.present[position]
            self._values[name] += present
            self._unknown[name] += count
            if count > present * self._notable(name) and len(self._samples[name]) < _SAMPLED_VALUES:
                sample = values.ravel()[:_SAMPLED_VALUES].tolist()
                self._samples[name] += map(bytes.decode, sample) if values.dtype.kind == "S" else sample

    def warnings(self) -> Iterator[str]:
        for feature in self._model.signature.features:
            name = feature.name
            if (rate := self._unknown[name] / max(self._values[name], 1)) > self._notable(name):
                usual = self._model.manifest.validation_unknown_rates.get(name)
                against = "" if usual is None else f", against {usual:.0%} in validation"
                yield f"{rate:.0%} of the values of {show(name)} are unknown{against}{self._examples(feature)}"

    def _notable(self, name: str) -> float:
        usual = self._model.manifest.validation_unknown_rates.get(name)
        return _RATE_WITHOUT_VALIDATION if usual is None else min(usual + _NOTABLE_RISE, max((1 + usual) / 2, 0.95))

    def _examples(self, feature: Feature) -> str:
        try:
            keys = self._vocabulary(_tensor(feature))
        except ModuleNotFoundError:
            return " (with the train extra, this shows examples)"
        strangers = Counter(self._samples[feature.name])
        for key in (*keys, feature.stand_in if isinstance(feature, Scalar) else None):
            strangers.pop(key, None)
        if not keys or not strangers:
            return ""
        rows = [("unknown", "known")]
        for number, (value, _) in enumerate(strangers.most_common(_SHOWN_VALUES)):
            near = nearest_spelling(value, keys) if isinstance(value, str) else None
            rows.append((show(value), show(keys[number % len(keys)]) if near is None else f"{show(near)} (nearest)"))
        width = max(len(left) for left, _ in rows)
        return ". For example:" + "".join(f"\n  {left:<{width}}  {right}" for left, right in rows)

    @cached_property
    def _nodes(self) -> Any:
        import onnx

        return onnx.load(self._model.path, format="protobuf", load_external_data=False).graph.node

    def _vocabulary(self, tensor: str) -> list[Any]:
        """The keys of the first remap that this input reaches."""
        from onnx import helper, numpy_helper

        reached = {tensor}
        for node in self._nodes:
            if reached.isdisjoint(node.input):
                continue
            if node.op_type in _KEEP_VALUES:
                reached.update(node.output)
            elif node.op_type == "LabelEncoder" or node.op_type.startswith("Lookup_"):
                attributes = {each.name: each for each in node.attribute}
                name = next(each for each in attributes if each.startswith("keys_"))
                if "vocabularies" in attributes:
                    position = next(at for at, each in enumerate(node.input) if each in reached)
                    name = f"keys_{attributes['vocabularies'].ints[position]}"
                keys = helper.get_attribute_value(attributes[name])
                if attributes[name].HasField("t"):
                    keys = numpy_helper.to_array(keys, str(self._model.path.resolve().parent)).tolist()
                return [key.decode() if isinstance(key, bytes) else key for key in keys]
        return []


def nearest_spelling(value: str, keys: Sequence[str]) -> str | None:
    """A key with the same words and numbers in another case or order, as dates often are, or else a similar one."""
    parts = _parts(value)
    alike = [key for key in keys if _parts(key) == parts] if parts else []
    lowered = {key.casefold(): key for key in alike or keys[:_COMPARED_KEYS]}
    close = difflib.get_close_matches(value.casefold()[:_COMPARED_CHARS], lowered, n=1, cutoff=0 if alike else 0.6)
    return lowered[close[0]] if close else None


def _parts(text: str) -> list[str]:
    words = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFKD", text[:_COMPARED_CHARS]).casefold())
    return sorted(word.lstrip("0") for word in words)


def _tensor(feature: Feature) -> str:
    return next(iter(feature.tensor_shapes))
