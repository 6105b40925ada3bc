"""Retrains on one period of ratings after another, and swaps each model into a running service.

python models/recipes/daily_retraining.py ml-latest-small work

It fills the new folder `work`, and prints the AUC that the service reaches on the start of each next period.
The data is GroupLens's ml-latest-small, for non-commercial use: https://grouplens.org/datasets/movielens/
"""

import csv
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np

from rawmodel.cli import app

PERIODS = 4
Row = dict[str, Any]


def periods(folder: Path, count: int) -> list[list[Row]]:
    with (folder / "movies.csv").open(encoding="utf-8", newline="") as file:
        genres = {movie["movieId"]: movie["genres"].split("|") for movie in csv.DictReader(file)}
    with (folder / "ratings.csv").open(encoding="utf-8", newline="") as file:
        rows = [
            {
                "time": datetime.fromtimestamp(int(row["timestamp"]), UTC).isoformat(),
                "userId": int(row["userId"]),
                "movieId": int(row["movieId"]),
                "genres": genres[row["movieId"]],
                "liked": float(row["rating"]) >= 4,
            }
            for row in sorted(csv.DictReader(file), key=lambda row: int(row["timestamp"]))
        ]
    return [rows[number * len(rows) // count : (number + 1) * len(rows) // count] for number in range(count)]


def retrain(rows: list[Row], work: Path, version: int) -> None:
    """The daily job. The service takes up a higher version by itself."""
    data, checkpoint, folder = work / f"{version}.jsonl", work / "latest.ckpt", work / f"models/ratings/{version}"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    folder.mkdir(parents=True)
    command = ["train", data, "--label", "liked", "--split-by", "time", "--out", folder / "model.onnx"]
    command += ["--checkpoint", checkpoint, "--report", work / f"{version}.html"]
    if checkpoint.exists():
        command += ["--init", checkpoint]
    if app(list(map(str, command)), standalone_mode=False):
        sys.exit(1)


@contextmanager
def serving(models: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", "rawserve", "serve", models, f"--port={port}"]) as process:
        try:
            yield port
        finally:
            process.terminate()


def ask(port: int, rows: list[Row], version: int) -> list[float]:
    """Waits until that version answers."""
    body = json.dumps([{name: value for name, value in row.items() if name != "liked"} for row in rows])
    for _ in range(600):
        with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/predict", body)
            if (reply := json.load(connection.getresponse())).get("version") == str(version):
                return list(reply["predictions"])
        time.sleep(0.1)
    sys.exit(f"version {version} did not answer")


def area_under_curve(scores: list[float], rows: list[Row]) -> float:
    ranked, liked = np.array(scores), np.array([row["liked"] for row in rows])
    return float((np.sign(ranked[liked][:, None] - ranked[~liked]).mean() + 1) / 2)


def main(folder: str, work: str) -> None:
    every = periods(Path(folder), PERIODS + 1)
    Path(work).mkdir()
    retrain(every[0], Path(work), 1)
    with serving(Path(work, "models")) as port:
        for version, rows in enumerate(every[:-1], 1):
            if version > 1:
                retrain(rows, Path(work), version)
            later = every[version][: round(len(rows) * 0.15)]
            print(f"version {version} over HTTP: AUC {area_under_curve(ask(port, later, version), later):.4f}\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
