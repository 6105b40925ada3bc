"""Models of every origin. Each maker writes one, and returns rows for it."""

import json
import random
import runpy
from pathlib import Path

import torch

import rawmodel as rm
import rawserve
from tests.models import networks, sequence_networks
from tests.models.wrapping.test_recipes import generated_ratings

ROOT = Path(__file__).parents[3]
RECIPES, RELEASE_2 = ROOT / "models/recipes", ROOT / "tests/fixtures/release-2"


class Din(torch.nn.Module):
    """Target attention as the Deep Interest Network has it, over a padded history."""

    def __init__(self):
        super().__init__()
        self.items, self.users = torch.nn.Embedding(32, 4), torch.nn.Embedding(8, 4)
        self.attend = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Sigmoid(), torch.nn.Linear(8, 1))
        self.head = torch.nn.Sequential(torch.nn.Linear(13, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))

    def forward(self, user, item, history, price):
        keys, query = self.items(history), self.items(item)
        queries = query[:, None].expand_as(keys)
        weights = self.attend(torch.cat([queries, keys, queries - keys, queries * keys], 2)) * (history > 0)[:, :, None]
        return self.head(torch.cat([self.users(user), query, (weights * keys).sum(1), price[:, None]], 1))[:, 0]


def wrapped_din(path):
    items = {"vocabulary": {100 + at: at for at in range(2, 32)}, "unknown_row": 1}
    features = {
        "user": {"kind": "category", "vocabulary": list("abcdefg")},
        "item": {"kind": "id", **items},
        "history": {"kind": "id_list", **items},
        "price": {"kind": "number", "default": 0},
    }
    draw = random.Random(0)
    rows = [
        {"user": draw.choice("abcz"), "item": draw.randrange(100, 140), "price": draw.random()}
        | {"history": draw.choices(range(100, 140), k=draw.choice([0, 1, 5, 30]))}
        for _ in range(40)
    ]
    example = torch.ones(2, dtype=torch.int64), torch.ones(2, dtype=torch.int64), torch.ones(2, 3, dtype=torch.int64)
    axes = {name: {0: "rows"} for name in features} | {"history": {0: "rows", 1: "length"}}
    plain = path.with_name("din.onnx")
    torch.onnx.export(
        Din().eval(), (*example, torch.ones(2)), plain, input_names=list(features), dynamic_axes=axes, dynamo=False
    )
    rm.wrap(plain, {"features": features}, path)
    return rows


def wrapped_recipe(name):
    def make(path):
        model, spec, frame = runpy.run_path(str(RECIPES / f"wrap_{name}.py"))["trained"](generated_ratings(path.parent))
        rm.wrap(model, spec, path, check=frame[:50], against="score")
        return json.loads(frame[list(spec["features"])][::5][:40].to_json(orient="records"))

    return make


def every_kind(path):
    rm.export(networks.Network(networks.fit_features(), networks.every_output), path)
    return networks.make_rows(40, seed=1)


def sequences(path):
    rm.export(sequence_networks.Sequences(), path)
    return sequence_networks.make_rows(40, seed=1)


def target_attention(path):
    recipe = runpy.run_path(str(RECIPES / "target_attention.py"))
    rows = [{"item": row["item"], "history": row["history"]} for row in recipe["clicks"](200, 0)]
    features = rm.Spec({"item": rm.Id(dim=16), "history": rm.IdList(share="item", pooling="none")}).fit(rows[:160])
    rm.export(recipe["TargetAttention"](features), path)
    return rows[160:]


def trained(path):
    path.write_bytes((RELEASE_2 / "trained.onnx").read_bytes())
    names = rawserve.load(path, device="cpu").signature.positions
    rows = json.loads((RELEASE_2 / "answers.json").read_text())["rows"]
    return [{name: value for name, value in row.items() if name in names} for row in rows * 40][:40]


MAKERS = {each.__name__: each for each in (every_kind, sequences, target_attention, trained, wrapped_din)}
MAKERS |= {f"wrapped_{name}": wrapped_recipe(name) for name in ("deepfm", "sequence", "lightgbm")}
