"""What the soak does to the model folder, and which versions may therefore answer."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import httpx
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from loadtest.soak.model import DATA_NAME, model_bytes, table_bytes

PATIENCE_S = 30


class StuckError(Exception):
    """The server never did what a change called for."""


def samples(url: str, name: str) -> list[Sample]:
    text = httpx.get(httpx.URL(url).join("/metrics"), timeout=PATIENCE_S, trust_env=False, verify=False).text
    families = text_string_to_metric_families(text)
    return [sample for family in families for sample in family.samples if sample.name == f"rawserve_{name}"]


def metric(url: str, name: str, **labels: str) -> float:
    return sum(sample.value for sample in samples(url, name) if labels.items() <= sample.labels.items())


def wait_for(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise StuckError(f"waited {PATIENCE_S} s for {what}")
        time.sleep(0.05)


class Releases:
    """One thread makes the changes; clients only read `history` and `settled`.

    `history` lists each version that should serve, in turn, and `settled` is the place of the last one that was seen
    to, in every worker. A request may be answered by the version that was settled when it left, or by a later entry.
    """

    def __init__(self, folder: Path, random: Random) -> None:
        self.url = ""
        self.history = [1]
        self.settled = 0
        self.changes = [self.release, self.roll_back, self.half_write, self.garbage, self.wrong_probe, self.overwrite]
        self.changes += [self.zeroed_block, self.copy_in_place, self.roll_out]
        self._folder, self._random = folder, random
        self._newest = 1
        self._kept = [1]
        self._write(1, model_bytes(1))

    def release(self) -> None:
        self._newest += 1
        self._take_over(lambda: self._write(self._newest, model_bytes(self._newest)))

    def roll_back(self) -> None:
        self.release()
        withdrawn = self._kept.pop()
        self._switch(self._kept[-1], lambda: self._remove(withdrawn))

    def roll_out(self) -> None:
        """A new version is a shadow, then takes half the traffic, and is then withdrawn."""
        old, self._newest = self._kept[-1], self._newest + 1
        new = self._newest
        self._set_rollout(f"traffic = {{ {old} = 1 }}", {old: 1})
        self._write(new, model_bytes(new))
        self._set_rollout(f"traffic = {{ {old} = 1 }}\nshadow = {new}", {old: 1, new: 0})
        wait_for("the shadow to score", lambda: metric(self.url, "shadow_difference_count", version=str(new)) > 0)
        self.history += [new, old]
        self._set_rollout(f"traffic = {{ {old} = 1, {new} = 1 }}", {new: 0.5})
        wait_for("the canary to answer", lambda: metric(self.url, "version_requests_total", version=str(new)) > 9)
        self._set_rollout(f"traffic = {{ {old} = 1, {new} = 0 }}", {old: 1, new: 0})
        self._switch(old, lambda: self._set_rollout(f"traffic = {{ {old} = 1 }}", {old: 1}))
        self._remove(new)
        (self._folder / "soak/rollout.toml").unlink()

    def half_write(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        self._newest += 1
        content = model_bytes(self._newest)
        cut = self._random.randrange(1, len(content) // 2)
        self._refuse(self._newest, content[:cut])
        meanwhile()
        with self._file(self._newest).open("ab", buffering=0) as file:
            self._take_over(lambda: file.write(content[cut:]))

    def garbage(self) -> None:
        self._refuse_new(self._random.randbytes(self._random.choice([1, 100, 3_000_000])))

    def wrong_probe(self) -> None:
        self._refuse_new(model_bytes(self._newest + 1, wrong_probe=True))

    def zeroed_block(self) -> None:
        """It has the right size, parses and passes its probe, but a quarter of its table is zeros."""
        content = bytearray(model_bytes(self._newest + 1))
        quarter = len(content) // 4
        start = self._random.randrange(quarter, 2 * quarter)
        content[start : start + quarter] = bytes(quarter)
        self._refuse_new(bytes(content))

    def copy_in_place(self) -> None:
        """Release a model with a data file, and copy both over themselves as `cp` does, which first empties each."""
        version = self._newest = self._newest + 1
        data, weights = self._file(version).with_name(DATA_NAME), table_bytes(version)
        content = model_bytes(version, has_data_file=True)
        data.parent.mkdir()
        data.write_bytes(weights)
        self._take_over(lambda: self._write(version, content))
        failures = self._failures()
        with data.open("wb") as file:
            wait_for("the empty data file to be counted", lambda: self._failures() > failures)
            loads = self._successes()
            file.write(weights)
        self._file(version).write_bytes(content)
        wait_for("the copy to load", lambda: self._successes() > loads)

    def overwrite(self) -> None:
        """Spoil the file of the version that is serving, then mend it."""
        version = self._kept[-1]
        self._refuse(version, model_bytes(version, wrong_probe=True))
        self._write(version, model_bytes(version))

    def hide(self) -> None:
        """Make the serving version's file unreadable for a while, or one of the folders above it."""
        file = self._file(self._kept[-1])
        hidden, before = self._random.choice([file, *file.parents[:3]]), self._failures()
        mode = hidden.stat().st_mode
        hidden.chmod(0)
        try:
            wait_for(f"the unreadable {hidden.name} to be counted", lambda: self._failures() > before)
        finally:
            hidden.chmod(mode)

    def _take_over(self, change: Callable[[], object]) -> None:
        self._switch(self._newest, change)
        self._kept.append(self._newest)
        if len(self._kept) > 3:
            self._remove(self._kept.pop(0))

    def _switch(self, version: int, change: Callable[[], object]) -> None:
        self.history.append(version)
        change()
        wait_for(f"version {version} to serve", lambda: self._serving() == {str(version)})
        self.settled = len(self.history) - 1

    def _set_rollout(self, text: str, shares: dict[int, float]) -> None:
        def are_shown() -> bool:
            shown = {int(each.labels["version"]): each.value for each in samples(self.url, "traffic_share")}
            return shares.items() <= shown.items()

        (hidden := self._folder / "soak/.copying").write_text(text)
        hidden.replace(self._folder / "soak/rollout.toml")
        wait_for(f"the shares {shares}", are_shown)

    def _serving(self) -> set[str]:
        return {sample.labels["version"] for sample in samples(self.url, "model_info")}

    def _refuse_new(self, content: bytes) -> None:
        self._newest += 1
        self._refuse(self._newest, content)
        self._remove(self._newest)

    def _refuse(self, version: int, content: bytes) -> None:
        before = self._failures()
        self._write(version, content)
        wait_for(f"the broken version {version} to be counted", lambda: self._failures() > before)

    def _failures(self) -> float:
        return metric(self.url, "model_loads_total", result="failure")

    def _successes(self) -> float:
        return metric(self.url, "model_loads_total", result="success")

    def _file(self, version: int) -> Path:
        return self._folder / "soak" / str(version) / "model.onnx"

    def _write(self, version: int, content: bytes) -> None:
        hidden = self._file(version).with_name(".copying")
        hidden.parent.mkdir(parents=True, exist_ok=True)
        hidden.write_bytes(content)
        hidden.replace(self._file(version))

    def _remove(self, version: int) -> None:
        shutil.rmtree(self._file(version).parent)
