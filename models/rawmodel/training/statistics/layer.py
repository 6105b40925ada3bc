"""The layer that looks target statistics up. In the file it is one `Lookup` and one table, whatever their number."""

import numpy as np
import torch
from torch import Tensor, nn

from rawmodel.features.batch import Batch
from rawmodel.nn.encoder import Encoder
from rawmodel.nn.lookup import Lookup
from rawmodel.training.statistics.counts import Counts

MOST_CROSSES = 128
# Odd numbers with well-mixed bits, times `MOST_CROSSES`. Checkpoints store keys, so these must never change.
_MULTIPLIERS = (0x1E37_79B9_7F4A_7C80, 0x3F58_476D_1CE4_E580, 0x14D0_49BB_1331_1180)
_DROPOUT = 0.03


class TargetStatistics(nn.Module):
    """Gives `width` numbers for each row. Its `columns` are the features that its crosses read.

    A key has the number of its cross in its low 7 bits, and in the others a hash of its values' indices: a sum of
    products that wrap around. Indices never change, so keys stay valid as the vocabularies grow.
    """

    members: Tensor
    multipliers: Tensor
    cross_numbers: Tensor
    target_statistics: Tensor

    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts, crosses = counts, counts.crosses
        self.columns = list(dict.fromkeys(name for cross in crosses for name in cross))
        self.width = len(crosses) * counts.outcomes.width
        self.lookup = Lookup(torch.from_numpy(counts.keys))
        places = range(max(map(len, crosses)))  # A shorter cross repeats its features, times 0.
        members = [[self.columns.index(cross[at % len(cross)]) for cross in crosses] for at in places]
        multipliers = [[[_MULTIPLIERS[at] * (at < len(cross))] for cross in crosses] for at in places]
        self.register_buffer("members", torch.tensor(members))
        self.register_buffer("multipliers", torch.tensor(multipliers))
        self.register_buffer("cross_numbers", torch.arange(len(crosses))[:, None])
        table = np.pad(counts.outcomes.encode(counts.sums), ((1, 0), (0, 0)))
        self.register_buffer("target_statistics", torch.from_numpy(table))  # `compile` knows it by this name.

    def forward(self, indices: Tensor) -> Tensor:
        """From the columns' indices, to [B, width]."""
        places = self.lookup(self.keys(indices)).T
        return nn.functional.embedding(places, self.target_statistics).reshape(-1, self.width)

    def indices(self, encoder: Encoder, batch: Batch) -> Tensor:
        """Each column's indices, [columns, B]."""
        return torch.cat([encoder.known_indices(name, batch) for name in self.columns]).view(len(self.columns), -1)

    def keys(self, indices: Tensor) -> Tensor:
        """[crosses, B]."""
        keys = self.cross_numbers
        for members, multipliers in zip(self.members, self.multipliers, strict=True):
            keys = keys + indices.index_select(0, members) * multipliers
        return keys

    def are_known(self, indices: Tensor) -> Tensor:
        """Whether all of a cross's values have an index, [crosses, B]. Only then may its key be stored."""
        return (indices != 0)[self.members].all(0)

    def hide_some(self, values: Tensor) -> Tensor:
        """Makes some columns of [B, crosses, numbers] unknown, as the encoder does in training. Gives [B, width]."""
        is_kept = torch.rand(len(self.columns), len(values), device=values.device) >= _DROPOUT
        return (values.float() * self.are_known(is_kept).T[:, :, None]).flatten(1)

    def sizes(self) -> list[int]:
        """How many keys each cross has."""
        sizes: list[int] = np.bincount(self.counts.keys % MOST_CROSSES, minlength=len(self.cross_numbers)).tolist()
        return sizes
