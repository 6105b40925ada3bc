import numpy as np
import torch

import rawmodel as rm
import rawserve


class Extremes(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.encoder = rm.Encoder(features)

    def forward(self, batch):
        one, other = batch["one"], batch["other"]
        many = torch.stack([one + step * (other - one) for step in range(-8, 9)], 1)
        return {
            "least": torch.minimum(one, other),
            "sign": (one - other).sign(),
            "clamped": torch.maximum(one, other).clamp(5, 3_000_000_000),
            "largest": many.amax(1),
            "smallest": many.min(1, keepdim=True).values,
            "embedded": self.encoder(batch).concat(),
        }


def test_the_minimum_maximum_and_sign_of_large_ids_are_pytorch_s(tmp_path):
    pairs = np.random.default_rng(0).integers(2**32, size=(200, 2)).tolist()
    rows = [{"one": one, "other": other} for one, other in pairs]
    features = rm.Spec({"one": rm.Id(dim=2), "other": rm.Id(dim=2)}).fit([{"one": 1, "other": 2}] * 3)
    rm.export(model := Extremes(features), tmp_path / "m.onnx")
    found = rawserve.load(tmp_path / "m.onnx", device="cpu").predict(rows)
    for name, expected in model(features.collate(rows)).items():
        assert [row[name] for row in found] == expected.tolist(), name
