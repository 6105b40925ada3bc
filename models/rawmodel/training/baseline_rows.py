"""The validation rows, made to stand for a trained model's traffic in its baseline."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rawmodel.features.kinds import Keyed
from rawmodel.features.spec import Features
from rawmodel.features.vocabulary import Vocabulary
from rawmodel.graph.baseline import RowSample, with_baseline
from rawmodel.training.splitting.blocks import Block
from rawserve.artifact.manifest import Manifest
from rawserve.artifact.model import Model
from rawserve.signature.batch import Batch


@dataclass(frozen=True)
class BaselineRows:
    """`vocabularies` are those that the rows were validated with. `split_by` is left out, since time always moves."""

    validation: Block
    vocabularies: Mapping[str, Vocabulary]
    split_by: str | None

    def add_to(self, manifest: Manifest, model: Model, features: Features) -> Manifest:
        """A model that was trained again on these rows knows all their ids, as it will not know its traffic's."""

        def forget_new_keys(batch: Batch) -> None:
            for feature in model.signature.features:
                known = self.vocabularies.get(name := feature.name)
                if known is not None and isinstance(features.spec.kinds[name], Keyed):
                    values = batch.tensors[next(iter(feature.tensor_shapes))]
                    is_new = (known.indices(values) == 0) & (features.vocabularies[name].indices(values) != 0)
                    values[is_new] = features.vocabularies[name].absent_key()

        sample = RowSample(model.signature)
        sample.add(self.validation.rows.take(self._by_weight()))
        without = [self.split_by] if self.split_by else []
        return with_baseline(manifest, model, sample, without=without, prepare=forget_new_keys)

    def _by_weight(self) -> np.ndarray:
        """Rows in proportion to their weights, and as many as they are worth. With equal weights, each comes once."""
        weights = self.validation.weights / self.validation.weights.max()
        draws = round(weights.sum() ** 2 / np.square(weights).sum())
        return np.searchsorted(weights.cumsum(), (np.arange(draws) + 0.5) * weights.sum() / draws)
