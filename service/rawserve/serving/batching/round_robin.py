"""A queue that is fair between names, so that a busy model does not hold up a quiet one."""

from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class RoundRobinQueue(Generic[Item]):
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
