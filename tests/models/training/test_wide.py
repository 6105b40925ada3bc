"""A wide model's plain features are trained as a few matrices, and learn what they would one by one."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from rawmodel.features.spec_file import format_spec
from rawmodel.nn import encoder
from rawmodel.training.joined import JoinedEncoder, join_features
from rawmodel.training.network import Network
from rawmodel.training.schedule import make_schedule
from rawmodel.training.splitting.blocks import temporary_spool
from rawmodel.training.splitting.labelled import read_labelled
from rawmodel.training.tables import TableOptimiser
from rawmodel.training.tasks import task_for
from rawmodel.training.train_loop import TrainLoop
from rawmodel.training.workers import Workers
from tests.models.training.runs import plan
from tests.models.wide import OTHERS, wide_features, wide_rows


class Calls(TorchFunctionMode):
    """Counts the calls of PyTorch that give a tensor."""

    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.count += torch.is_tensor(result)
        return result


def train(folder, each, others=OTHERS):
    """Returns the weights after some steps in which no value is hidden, and the calls that those took."""
    features = wide_features(each, others)
    rows = [{name: row[name] for name in features.spec.kinds} for row in wide_rows(64, seed=1, keys=7, each=each)]
    made = plan(folder, [row | {"y": at % 2} for at, row in enumerate(rows)], spec=format_spec(features.spec.to_dict()))
    blocks = list(read_labelled(made.dataset, made.spec.reader().signature, made.target, set()))
    torch.manual_seed(0)
    network = Network(features, task_for(made.target, torch.ones(2) / 2), [8])
    network.encoder.unknown_dropout = 0
    with temporary_spool() as spool:
        schedule = make_schedule(64, 1, made.settings, 1, resumed=False)
        loop = TrainLoop(network, blocks, spool, Workers(torch.device("cpu")), schedule)
        with Calls() as calls:
            loop.run(6)
    return dict(loop.result().named_parameters()), calls.count


def test_the_weights_are_those_of_training_each_feature_on_its_own(tmp_path, monkeypatch):
    together, few_calls = train(tmp_path, 8)
    monkeypatch.setattr(encoder, "LEAST_PLAIN_FEATURES", 1000)
    apart, many_calls = train(tmp_path, 8)
    torch.testing.assert_close(together, apart, atol=1e-4, rtol=1e-4)
    assert few_calls < many_calls


def test_a_step_makes_no_more_calls_for_more_features(tmp_path):
    assert train(tmp_path, 7, {})[1] == train(tmp_path, 14, {})[1]


def test_each_features_values_are_hidden_at_the_encoders_rate():
    torch.manual_seed(0)
    own = encoder.Encoder(features := wide_features(others={}), unknown_dropout=0.25, init_std=1)
    optimisers, plain = [], own.plain_layers()
    for width in (4, 16):
        tables = [each.table.weight for each in plain.values() if each.table and each.kind.dim == width]
        optimisers.append(TableOptimiser(tables, [each.clone() for each in tables], torch.ones(1), 0, anchored=False))
    [joined] = JoinedEncoder(own, plain, optimisers)(join_features(features.collate(wide_rows(1000)), plain))
    encoded = dict(zip(own.widths, joined.split(list(own.widths.values()), 1), strict=True))
    for name in ("id0", "word7", "code3", "size5"):
        unknown = own.table(name).weight[0]
        assert (encoded[name][:, -len(unknown) :] == unknown).all(1).float().mean() == pytest.approx(0.25, abs=0.05)
