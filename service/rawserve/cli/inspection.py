"""`rawserve inspect`, as text."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rawserve.artifact.devices import CPU
from rawserve.artifact.manifest import Baseline
from rawserve.artifact.pipeline import FORM_WORDS
from rawserve.cli.baselines import baseline_cells

_OPTIONS = ("shape", "tokeniser", "max_length", "separator", "tidy", "lower", "padded", "required")


def render(description: dict[str, Any], baseline: Baseline | None) -> Iterator[str]:
    yield (
        f"manifest   format {description['format']}" if description["format"] else "manifest   none (a plain ONNX file)"
    )
    if (rows := description["checked_rows"]) is not None:
        verdict = f"{rows:,} rows matched their scores" if rows else "none: its preprocessing is unverified"
        yield f"check      {verdict}"
    yield f"provider   {description['provider']} ({description['provider_reason']})"
    if description["provider"] != CPU:
        yield f"runs       {FORM_WORDS[description['graph']]} ({description['graph_reason']})"
    yield "nodes      " + ", ".join(f"{count} on {name}" for name, count in description["nodes"].items())
    yield f"kernels    {', '.join(description['kernels']) or 'none'}"
    if description["rows_run_alone"]:
        yield "batches    none: its first axis is 1, or its rows may affect each other, so each runs alone"
    if description["provider"] != CPU:
        operators = Counter(node["operator"] for node in description["cpu_nodes"])
        on_cpu = (f"{count} {_printable(operator)}" for operator, count in operators.items())
        yield f"on the CPU {', '.join(on_cpu) or 'none'}"
    if names := description["pooled_once"]:
        yield f"context    pools once: {', '.join(map(_printable, names))}"
    if names := description["context"]:
        yield f"context    runs once: {', '.join(map(_printable, names))}"
    if catalogue := description["catalogue"]:
        stored = ", ".join(map(_printable, catalogue["features"]))
        yield f"catalogue  {catalogue['items']:,} items by {_printable(catalogue['key'])}, with {stored}"
    if names := description["ignored"]:
        yield f"ignores    {', '.join(map(_printable, names))}"
    if label := description["label"]:
        classes = f" {json.dumps(label['classes'])}" if label["classes"] else ""
        yield f"label      {_printable(label['column'])} ({label['task']}){classes}"
    yield "\nfeatures"
    rates = description["validation_unknown_rates"]
    yield from _table([_feature_cells(feature, rates) for feature in description["features"]])
    yield "\noutputs"
    yield from _table(
        [[one["name"], one["dtype"], str(["B", *one["shape"]]).replace("'", "")] for one in description["outputs"]]
    )
    if baseline:
        yield f"\nbaseline, from {baseline.rows:,} rows"
        yield from _table(list(baseline_cells(baseline)))
    else:
        yield "\nbaseline: none, so its numbers and scores are not watched for drift"
    yield f"\nexample\n  {json.dumps(description['example'])}"


def _feature_cells(feature: dict[str, Any], rates: dict[str, float]) -> list[str]:
    notes = [
        option if feature[option] is True else f"{option} {json.dumps(feature[option])}"
        for option in _OPTIONS
        if feature.get(option)
    ]
    if len(bounds := feature.get("bounds", ())) == 1 and "low" in bounds[0]:
        notes.append(f"indices {bounds[0]['low']}..{bounds[0].get('high', '')}")
    if feature["name"] in rates:
        notes.append(f"{rates[feature['name']]:.1%} unknown in validation")
    return [feature["name"], feature["kind"], feature["dtype"], ", ".join(notes)]


def _table(rows: list[list[str]]) -> Iterator[str]:
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _printable(text: str) -> str:
    return text if text.isprintable() else json.dumps(text)
