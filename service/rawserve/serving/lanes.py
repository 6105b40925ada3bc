"""Taking turns, so that whoever has much work waiting does not hold up whoever has little."""

from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Lanes(Generic[Item]):
    """A queue for each name. `take` goes round those that hold something."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[Item]] = {}

    def __bool__(self) -> bool:
        return bool(self._queues)

    def __iter__(self) -> Iterator[str]:
        return iter(self._queues)

    def add(self, name: str, item: Item) -> None:
        self._queues.setdefault(name, deque()).append(item)

    def take(self) -> Item:
        name = next(iter(self._queues))
        queue = self._queues.pop(name)
        if len(queue) > 1:
            self._queues[name] = queue
        return queue.popleft()
