import random
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.features.calendar import calendar_keys
from rawmodel.readers.cleaning import clean_chunks
from tests.models.commands import succeed
from tests.models.networks import Network, assert_same, by_name, every_output, pytorch_answers
from tests.server import serve
from tests.stock import assert_portable

SPEC = rm.Spec({"at": rm.Datetime(dim=4)})
INSTANT = datetime(2024, 2, 29, 23, 30, 5, tzinfo=UTC)
SECONDS = int(INSTANT.timestamp())
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TEXTS = [
    "2024-02-29T23:30:05Z", "2024-02-29 23:30:05", "2024-02-29t23:30:05.999999999z", "2024-03-01T00:30:05+01:00",
    "2024-02-29 18:30:05-05", "2024-03-01 05:00:05.000+0530", "2024-02-29 23:30:05 UTC", "2024-02-29 15:30:05 -0800",
    "20240229T233005Z", " 2024-02-29T23:30:05 ", str(SECONDS), f"{SECONDS}.75", f"{SECONDS}999",
    "20240229233005", "2024/02/29 23:30:05", "2024.3.1 0:30:05+01:00",
]  # fmt: skip
NUMBERS = [SECONDS, SECONDS + 0.5, SECONDS * 1000 + 999, float(SECONDS * 1000), 20240229233005]


def read(*values):
    return SPEC.reader().read_rows([{"at": value} for value in values]).present(0).tolist()


def read_stored(source):
    return [each for chunk in clean_chunks(source, SPEC.reader().signature) for each in chunk.present(0).tolist()]


def instants(count):
    draw, (first, last) = random.Random(0), (datetime(year, 1, 1, tzinfo=UTC) for year in (1, 9999))
    around_march = [datetime(year, 3, 1, tzinfo=UTC) for year in (1900, 2000, 2023, 2024, 2100)]
    edges = [each + timedelta(seconds=step) for each in around_march for step in (-86_401, -1, 0)]
    return [first, *edges, *(first + draw.random() * (last - first) for _ in range(count))]


def test_every_spelling_is_the_same_instant():
    zoned = INSTANT.astimezone(timezone(timedelta(hours=-3)))
    objects = [INSTANT, zoned, INSTANT.replace(tzinfo=None), pd.Timestamp(zoned), np.datetime64(SECONDS, "s")]
    for value in (*TEXTS, *NUMBERS, *objects):
        assert read(value) == [SECONDS], value
    assert read("2024-02-29", date(2024, 2, 29), "2024-02-29T00:00") == [SECONDS - SECONDS % 86_400] * 3
    assert read("20240229", 20240229, 20240229.0, "2024/2/29") == [SECONDS - SECONDS % 86_400] * 4
    assert read(230 * 86_400) == [230 * 86_400]
    assert read(None, "", " ", "NaT", pd.NaT, float("nan"), "null") == []


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Kolkata"])
def test_every_table_gives_the_same_instant(tmp_path, unit, zone):
    table = pa.table({"at": pa.array([SECONDS, None], pa.timestamp("s")).cast(pa.timestamp(unit, zone))})
    pq.write_table(table, tmp_path / "a.parquet")
    (frame := table.to_pandas()).assign(other=1).to_csv(tmp_path / "a.csv", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    for source in (table, frame, *tmp_path.iterdir()):
        assert read_stored(source) == [SECONDS], source


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("03/04/25", "is ambiguous, as its day and month"),
        ("2023-02-29", "is not a time"),
        ("2024-02-29T23:30:05 EST", "is not a time"),
        (20230229, "is not a time"),
        ("202402292330", "is not a time"),
        (True, "is not a time"),
        ([SECONDS], "is not a time"),
        (SECONDS * 10**6, "is outside the years 1 to 9999"),
        (float("inf"), "is outside the years"),
        (np.float32(SECONDS), "too narrow"),
    ],
)
def test_what_may_not_be_the_instant_meant_is_refused(value, cause):
    with pytest.raises(rawserve.InputError, match=rf"instances\[0\].at: .*{cause}"):
        read(value)


def test_calendar_is_that_of_the_standard_library():
    moments = instants(3000)
    seconds = np.array([(each - EPOCH) // timedelta(seconds=1) for each in moments])
    assert read(*moments) == seconds.tolist()
    expected = [[each.hour, 100 + each.weekday(), 199 + each.month] for each in moments]
    assert np.stack(calendar_keys(seconds, divmod), 1).tolist() == expected


def test_a_month_that_fitting_never_met_is_unknown_until_the_features_grow():
    january, february = ({"at": text} for text in ("2024-01-01T08:00", "2024-02-05T08:00"))
    encoder = rm.Encoder(features := SPEC.fit([january]), init_std=1.0).eval()
    unknown, hour, weekday, month = encoder.table("at").weight
    rows = [january, february, {}]
    expected = torch.stack([hour + weekday + month, hour + weekday + unknown, 3 * unknown])
    torch.testing.assert_close(encoder(features.collate(rows))["at"], expected)
    rm.carry_weights(encoder, grown := rm.Encoder(features.extend([february])).eval())
    assert list(grown.features.vocabularies["at"]) == [8, 100, 200, 201]
    torch.testing.assert_close(grown(grown.features.collate(rows))["at"], expected)


def test_the_file_answers_as_pytorch_does_in_every_spelling(tmp_path):
    rows = [{"at": each.isoformat()} for each in instants(200)]
    model, path = Network(SPEC.fit(rows), every_output).eval(), tmp_path / "times.onnx"
    rm.export(model, path)
    rows += [{"at": value} for value in (None, *TEXTS, *NUMBERS)]
    assert_portable(path, rows)
    (data := tmp_path / "counts.csv").write_text("at\n500\n")
    assert '"at" is always near 1970' in succeed("predict", path, data, "--out", f"{data}.jsonl").stderr
    with serve(path) as server:
        assert_same(by_name(server.predict(rows)), pytorch_answers(model, rows))
        for datatype, value in [("BYTES", TEXTS[3]), ("INT64", SECONDS)]:
            tensor = {"name": "at", "shape": [1], "datatype": datatype, "data": [value]}
            reply = server.client.post("/v2/models/times/infer", json={"inputs": [tensor]})
            assert reply.json()["outputs"][0]["data"] == pytest.approx([server.predict(rows[-1:])[0]["score"]])
