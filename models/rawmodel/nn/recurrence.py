"""GRU and LSTM layers that stop at each row's length, in PyTorch and in the file."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rawmodel.errors import ExportError
from rawmodel.nn.sequences import Sequence
from rawmodel.nn.tracing import active_trace

_ONNX_GATE_ORDER = {"GRU": (1, 0, 2), "LSTM": (0, 3, 1, 2)}


def recur(rnn: nn.GRU | nn.LSTM, sequence: Sequence) -> tuple[Tensor, Tensor]:
    """Run a GRU or an LSTM over a padded sequence, and stop at each row's own length.

    It gives what `pack_padded_sequence` would, and unlike that, it can be exported. Below, B is the number of rows and
    L the padded length. H is `rnn.hidden_size`, or twice that for a bidirectional layer.

    Args:
        rnn: The layer. Its `batch_first` does not matter. An LSTM with a `proj_size` cannot be exported.
        sequence: A sequence whose `values` are `[B, L, rnn.input_size]`, padded on either side.

    Returns:
        outputs: The top layer's output at each value, `[B, L, H]`, with zeros in the padding.
        last: The top layer's final state, `[B, H]`, with zeros for an empty row.

    Examples:
        >>> import torch
        >>> import rawmodel as rm
        >>> rows = [{"seen": [1, 2, 3]}, {"seen": [2]}]
        >>> features = rm.Spec({"seen": rm.IdList(dim=4, pooling="none")}).fit(rows)
        >>> sequence = rm.Encoder(features)(features.collate(rows)).sequence("seen")
        >>> outputs, last = rm.recur(torch.nn.GRU(4, 8), sequence)
        >>> outputs.shape, last.shape
        (torch.Size([2, 3, 8]), torch.Size([2, 8]))
        >>> torch.equal(last[1], outputs[1, 0])
        True
    """
    if not isinstance(rnn, nn.GRU | nn.LSTM):
        raise TypeError(f"recur takes a torch.nn.GRU or a torch.nn.LSTM, not a {type(rnn).__name__}")
    if not isinstance(sequence, Sequence):
        raise TypeError(
            f"recur takes a Sequence, not a {type(sequence).__name__}; "
            "use `encoder(batch).sequence(name)`, or its `with_values(tensor)`"
        )
    values, lengths, mask = sequence.values, sequence.lengths, sequence.mask
    if values.dim() != 3 or values.shape[2] != rnn.input_size:
        raise ValueError(f"the values have shape {list(values.shape)}; the {rnn.mode} takes [B, L, {rnn.input_size}]")
    if sequence.side == "left":
        spare = (~mask).long().sum(1, keepdim=True)
        values = _shifted(values, spare, mask.flip(1))
    run = _as_nodes if active_trace() else _in_pytorch
    # No kernel takes an empty row everywhere, so such a row runs for one step, and its results are dropped.
    outputs, last = run(rnn, values.transpose(0, 1), lengths.clamp(min=1))
    outputs = outputs.transpose(0, 1)
    if sequence.side == "left":
        outputs = _shifted(outputs, -spare, mask)
    return torch.where(mask[:, :, None], outputs, 0.0), torch.where(lengths[:, None] > 0, last, 0.0)


def _shifted(values: Tensor, by: Tensor, wanted: Tensor) -> Tensor:
    """Slot i takes slot i + by where it is `wanted`, and the first slot elsewhere."""
    slots = (torch.arange(values.shape[1], device=values.device) + by) * wanted
    return values.gather(1, slots[:, :, None].expand(-1, -1, values.shape[2]))


def _in_pytorch(rnn: nn.GRU | nn.LSTM, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    if not rnn.bidirectional:
        # Later padding cannot reach an earlier step, and packing is slower and waits for the device.
        outputs = rnn(steps.transpose(0, 1))[0].transpose(0, 1) if rnn.batch_first else rnn(steps)[0]
        return outputs, outputs[lengths - 1, torch.arange(len(lengths), device=lengths.device)]
    packed, state = rnn(pack_padded_sequence(steps, lengths.cpu(), enforce_sorted=False))
    final = state[0] if isinstance(rnn, nn.LSTM) else state
    return pad_packed_sequence(packed, total_length=len(steps))[0], torch.cat([final[-2], final[-1]], 1)


def _as_nodes(rnn: nn.GRU | nn.LSTM, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    if rnn.proj_size:
        raise ExportError("ONNX has no LSTM with a proj_size; leave it out, and put a Linear after `recur`")
    directions, hidden = 2 if rnn.bidirectional else 1, rnn.hidden_size
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else "forward"}
    if isinstance(rnn, nn.GRU):
        attributes["linear_before_reset"] = 1
    length, rows = steps.shape[:2]
    for layer in range(rnn.num_layers):
        weights = [_stacked(rnn, f"weight_{part}_l{layer}") for part in ("ih", "hh")]
        bias = torch.cat([_stacked(rnn, f"bias_{part}_l{layer}") for part in ("ih", "hh")], 1) if rnn.bias else None
        outputs, final = torch.onnx.ops.symbolic_multi_out(
            rnn.mode,
            [steps, *weights, bias, lengths.int()],
            attributes,
            dtypes=[steps.dtype] * 2,
            shapes=[[length, directions, rows, hidden], [directions, rows, hidden]],
        )
        steps = torch.cat(outputs.unbind(1), 2)
    return steps, torch.cat(final.unbind(0), 1)


def _stacked(rnn: nn.GRU | nn.LSTM, name: str) -> Tensor:
    """One parameter of each direction, with its gates in ONNX's order. ONNX Runtime folds this when it loads."""
    size, names = rnn.hidden_size, [name, f"{name}_reverse"] if rnn.bidirectional else [name]
    order = _ONNX_GATE_ORDER[rnn.mode]
    return torch.stack([torch.cat([getattr(rnn, each).narrow(0, at * size, size) for at in order]) for each in names])
