"""Mosec with one worker and msgspec. `--batch` is the most requests in a batch; `--device` is cpu or cuda."""

import argparse
import gc
import os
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--device", default="cpu")
    own = parser.parse_known_args()[0]
    os.environ.update(MOSEC_ADDRESS="127.0.0.1", MODEL_DEVICE=own.device)
    server = Server()
    server.append_worker(Clicks, num=1, max_batch_size=own.batch, max_wait_time=1)
    server.run()
