"""The sparse steps against dense arithmetic."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rawmodel.training.network import Network
from rawmodel.training.schedule import make_schedule
from rawmodel.training.splitting.blocks import temporary_spool
from rawmodel.training.splitting.labelled import read_labelled
from rawmodel.training.tables import TableOptimiser, log_kept
from rawmodel.training.tasks import task_for
from rawmodel.training.train_loop import TrainLoop
from rawmodel.training.workers import Workers
from tests.models.training.runs import plan

ALONE = Workers(torch.device("cpu"))


def tables(*sizes):
    torch.manual_seed(0)
    own = [nn.Embedding(size, 3, sparse=True) for size in sizes]
    return own, [nn.Parameter(each.weight.detach().clone(), requires_grad=False) for each in own]


def test_the_average_is_that_of_every_step_and_untouched_embeddings_stay():
    (own, averages), horizon = tables(30, 5), 20
    optimiser = TableOptimiser([each.weight for each in own], averages, torch.full([35], 0.1), 0.01, anchored=False)
    start, dense = own[0].weight.detach().clone(), [each.clone() for each in averages]
    for step in range(1, 61):
        sum(table(torch.randint(len(table.weight) - 2, [3])).sin().sum() for table in own).backward()
        optimiser.step(step, log_kept(step - 1, horizon), ALONE)
        for average, table in zip(dense, own, strict=True):
            average.lerp_(table.weight.detach(), 1 / min(step, horizon))
        if step % 15 == 0:
            optimiser.settle(log_kept(step, horizon))
            torch.testing.assert_close(averages, dense)
    assert (own[0].weight != start).any(1).tolist() == [True] * 28 + [False] * 2


@pytest.mark.parametrize("anchored", [False, True])
def test_a_rare_embedding_settles_where_its_loss_and_the_penalty_of_every_step_balance(anchored):
    ([table], averages), penalty, wait = tables(2), 0.05, 10
    centre = table.weight[1].detach().clone() * anchored
    optimiser = TableOptimiser([table.weight], averages, torch.full([2], 0.05), penalty, anchored)
    for step in range(1, 1001):
        ((table(torch.tensor([int(step % wait == 0)])) - 3).square().sum() / 2).backward()
        optimiser.step(step, log_kept(step - 1, 10), ALONE)
    expected = (3 + penalty * wait * centre) / (1 + penalty * wait)
    torch.testing.assert_close(table.weight[1].detach(), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("counts", [(3, 5), (4, 0), (0, 0)])
def test_processes_exchange_only_what_nccl_takes(monkeypatch, counts):
    """Gloo would also take sparse tensors. Each thread stands for a process."""
    sent, met, own = [None, None], threading.Barrier(2, timeout=30), threading.local()

    def all_gather(parts, tensor):
        sent[own.rank] = tensor
        met.wait()
        assert (tensor.is_sparse, tensor.numel() > 0, sent[0].shape) == (False, True, sent[1].shape)
        for part, each in zip(parts, sent, strict=True):
            part.copy_(each)
        met.wait()

    def share(rank):
        own.rank = rank
        return Workers(ALONE.device, rank, 2).share_sparse(indices[rank], gradients[rank])

    monkeypatch.setattr(torch.distributed, "all_gather", all_gather)
    indices, gradients = [torch.randint(9, [count]) for count in counts], [torch.randn(count, 3) for count in counts]
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(share, range(2))), [(torch.cat(indices), torch.cat(gradients))] * 2)


class Written(TorchDispatchMode):
    """Counts the numbers in every new dense tensor, and in those that an operation changes as a whole."""

    total = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not function.is_view and not str(function).startswith(("aten.index_copy_", "aten.index_put_")):
            self.total += sum(
                each.numel() for each in tree_leaves(result) if torch.is_tensor(each) and not each.is_sparse
            )
        return result


def test_a_step_writes_no_more_for_a_larger_table(tmp_path):
    def written(buckets):
        options = f"buckets: {buckets}"
        spec = f"features: {{a: {{kind: id, {options}}}, b: {{kind: id_list, pooling: max, {options}}}}}"
        made = plan(tmp_path, [{"a": at, "b": [at, at + 1], "y": at % 2} for at in range(64)], spec=spec)
        blocks = list(read_labelled(made.dataset, made.spec.reader().signature, made.target, set()))
        network = Network(made.spec.fit_clean([blocks[0].rows]), task_for(made.target, torch.ones(2) / 2), [8])
        with temporary_spool() as spool:
            loop = TrainLoop(network, blocks, spool, ALONE, make_schedule(64, 1, made.settings, 1, resumed=False))
            with Written() as counter:
                loop.run(4)
        return counter.total

    assert written(100_000) == pytest.approx(written(100), rel=0.1)
