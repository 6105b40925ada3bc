"""Mosec with one worker and msgspec. `--batch` is the most requests in a batch; `--device` is cpu or cuda.

With `--items`, a request's rows hold only the `--key`, by which it finds them in a dict.
"""

import argparse
import gc
import os
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
from mosec import Server, Worker

from loadtest.peers.scoring import Scorer


class Clicks(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._scorer = Scorer(os.environ["MODEL_FILE"], os.environ["MODEL_DEVICE"])
        gc.freeze()

    def deserialize(self, data: bytes) -> Any:
        return self._scorer.decode(data)

    def forward(self, data: Any) -> Any:
        # Mosec passes a list only when it batches.
        return self._scorer.run_together(data) if isinstance(data, list) else self._scorer.run_together([data])[0]

    def serialize(self, data: Any) -> bytes:
        return msgspec.json.encode({"predictions": data.tolist()})


class ClicksByKey(Clicks):
    def __init__(self) -> None:
        super().__init__()
        self._key = attrgetter(os.environ["ITEM_KEY"])
        rows = super().deserialize(Path(os.environ["ITEMS_FILE"]).read_bytes()).instances
        self._items = {self._key(row): row for row in rows}
        gc.freeze()

    def deserialize(self, data: bytes) -> Any:
        request = super().deserialize(data)
        request.instances = list(map(self._items.__getitem__, map(self._key, request.instances)))
        return request


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--items", default="")
    parser.add_argument("--key", default="")
    own = parser.parse_known_args()[0]
    os.environ.update(MOSEC_ADDRESS="127.0.0.1", MODEL_DEVICE=own.device, ITEMS_FILE=own.items, ITEM_KEY=own.key)
    server = Server()
    server.append_worker(ClicksByKey if own.items else Clicks, num=1, max_batch_size=own.batch, max_wait_time=1)
    server.run()
