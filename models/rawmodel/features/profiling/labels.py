"""The label column: which task it sets, and each row's target."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import NoneType
from typing import Any, Literal

from rawmodel.features.profiling.columns import NUMERIC, Form, classify
from rawmodel.readers.booleans import MEANINGS, are_booleans, boolean_aliases
from rawmodel.readers.chunks import Chunk
from rawmodel.readers.values import read_values
from rawserve._core import normalise
from rawserve.artifact.manifest import Label
from rawserve.signature.elements import ELEMENTS
from rawserve.signature.errors import InputError, show
from rawserve.signature.refusals import PLAIN_NUMBERS

TaskName = Literal["binary", "multiclass", "regression"]

MAX_CLASSES = 2000
_MAX_INFERRED_INTEGER_CLASSES = 20
_IS_POSITIVE = {**MEANINGS, "-1": False}


@lru_cache(maxsize=4 * MAX_CLASSES, typed=True)
def _read(value: Any) -> tuple[Form, str, str] | None:
    """A label's form, its key (shared by `1` and `1.0`, and by `Yes` and `YES`) and its spelling."""
    if (found := classify(value)) is None:
        return None
    form, meaning = found
    if form is Form.EXPONENT and meaning.is_integer():
        form, meaning = Form.WHOLE, int(meaning)
    spelling = normalise(value.strip()) if isinstance(value, str) and form not in NUMERIC else meaning
    return form, str(spelling).casefold(), str(spelling)


def _label_values(chunk: Chunk, column: str, as_numbers: bool = False) -> list[Any]:
    values = chunk.plain_values(column, may_be_list=False) if as_numbers else chunk.column(column).values()
    if not {list, dict}.isdisjoint(map(type, values)):
        index = next(index for index, value in enumerate(values) if type(value) in (list, dict))
        raise InputError(f"{show(values[index])} is not a label; give one class or number", chunk.place(index, column))
    return values


@dataclass(frozen=True)
class Target:
    """What a model is trained to predict: the task, and how to read each row's label.

    `counts` has the rows of each class, or of the whole set for a regression, which the moments describe.
    """

    label: Label
    counts: tuple[int, ...]
    mean: float = 0.0
    deviation: float = 1.0
    skewed: bool = False

    def read(self, chunk: Chunk) -> list[float | None]:
        """Each row's class number or value; None where it has no label."""
        return self.read_values(_label_values(chunk, self.label.column, self.label.task == "regression"))

    def read_values(self, values: Sequence[Any]) -> list[float | None]:
        """As `read`, for values of which none is a list or an object."""
        if len(set(map(type, values)) - {NoneType}) > 1:  # True, 1 and 1.0 would be one key.
            return self._read_each(values)
        distinct = dict.fromkeys(values)
        return list(map(dict(zip(distinct, self._read_each(distinct), strict=True)).__getitem__, values))

    def _read_each(self, values: Iterable[Any]) -> list[float | None]:
        labels = map(_read, values)
        if self.label.task == "regression":
            return [float(found[1]) if found and found[0] in NUMERIC else None for found in labels]
        numbers = {name.casefold(): number for number, name in enumerate(self.label.classes)}
        if are_booleans(numbers):
            numbers = {alias: numbers[name] for alias, name in boolean_aliases(numbers).items()} | numbers
        return [numbers.get(found[1]) if found else None for found in labels]


class LabelProfile:
    """What the label column holds, gathered a chunk at a time. `target` infers the task from it."""

    def __init__(self, column: str) -> None:
        self.column = column
        self._forms: Counter[Form] = Counter()
        self._counts: Counter[str] = Counter()
        self._spelt: dict[str, Counter[str]] = defaultdict(Counter)
        self._numbers: dict[str, float] = {}
        self._marks: set[str] = set()
        self._first_word = ("", "")
        self._origin = self._least = math.nan
        self._sums = [0.0, 0.0, 0.0]  # Of powers of the distance from the first value, which keeps them accurate.

    def add(self, chunk: Chunk) -> None:
        """A class keeps the file's spelling, such as `1,5`, while the task and the moments follow its number."""
        values = _label_values(chunk, self.column)
        plain = chunk.notation.plain(self.column, values, chunk.delimiter, may_be_list=False)
        written = list(map(_read, values))
        labels = written if plain is values else list(map(_read, plain))
        for (found, cell), rows in Counter(zip(labels, written, strict=True)).items():
            if found is None or cell is None:
                continue
            form, spelling, (_, key, name) = found[0], found[2], cell
            self._forms[form] += rows
            if key in self._counts or len(self._counts) <= MAX_CLASSES:
                self._counts[key] += rows
                self._spelt[key][name] += rows
                self._numbers[key] = float(spelling) if form in NUMERIC else math.nan
            if form in NUMERIC:
                try:
                    if not ELEMENTS["float32"].holds(number := float(spelling)):
                        read_values([spelling], "float32")  # The core words the refusal.
                    self._add_number(number, rows)
                except InputError as error:
                    raise InputError(error.cause, chunk.place(labels.index(found), self.column)) from None
            elif form is Form.GAP_MARK:
                self._marks.add(key)
            elif not self._first_word[0]:
                self._first_word = spelling, chunk.place(labels.index(found), self.column)

    def _add_number(self, number: float, rows: int) -> None:
        if math.isnan(self._origin):
            self._origin = self._least = number
        self._least = min(self._least, number)
        for power in range(3):
            self._sums[power] += rows * (number - self._origin) ** (power + 1)

    @property
    def holds_its_name(self) -> bool:
        """As it would if the first row were taken for the header."""
        return (found := _read(self.column)) is not None and found[1] in self._counts

    def _spelling(self, key: str) -> str:
        """The commonest one."""
        return max(sorted(self._spelt[key]), key=self._spelt[key].__getitem__)

    def _aliases(self) -> dict[str, str]:
        """Where parts of the data spell a boolean label in different ways, the commonest stands for the others."""
        keys = [key for key, _ in self._counts.most_common() if key not in self._marks]
        return boolean_aliases(keys) if are_booleans(keys) else {}

    def target(self, origin: str, task: TaskName | None, positive: str | None) -> Target:
        place = f"{origin}, column {self.column}"
        numbers = sum(self._forms[form] for form in NUMERIC)
        words = self._forms.total() - numbers - self._forms[Form.GAP_MARK]
        counts, aliases = Counter[str](), self._aliases()
        for key, count in self._counts.items():
            counts[aliases.get(key, key)] += count
        # Among names, `NA` or `None` may be a class. Beside numbers, or yes and no, it is a gap.
        is_boolean = bool(aliases) and counts.keys() - self._marks <= MEANINGS.keys()
        if is_boolean or not words or numbers > words:
            counts = Counter({key: count for key, count in counts.items() if key not in self._marks})
        if len(counts) < 2:
            found = f"only the value {show(self._spelling(next(iter(counts))))}" if counts else "no values"
            raise InputError(f"has {found}, so there is nothing to learn; a label needs two or more", place)
        formatted = self._forms[Form.FORMATTED]
        stray = words == 1 or numbers >= 9 * words or Form.DECIMAL in self._forms or formatted > 0
        damaged = len(counts) > 2 and ((numbers > 0 and stray) or formatted * 2 > words)
        if words and (task == "regression" or (task is None and damaged)):
            raise self._not_a_number(", or use --task multiclass")
        task = task or self._infer_task(len(counts), numbers, words)
        if positive is not None and task != "binary":
            raise InputError(f"--positive is for two classes, and the task is {task}", place)
        if task == "regression":
            return self._regression(numbers)
        if len(self._counts) > MAX_CLASSES:
            raise InputError(f"has over {MAX_CLASSES} classes; is it the right column for --label?", place)
        keys = (
            sorted(counts)
            if words or len(counts.keys() & self._marks)
            else sorted(counts, key=self._numbers.__getitem__)
        )
        if task == "binary":
            keys = self._negative_then_positive(keys, positive, place)
        label = Label(column=self.column, task=task, classes=tuple(self._spelling(key) for key in keys))
        return Target(label, tuple(counts[key] for key in keys))

    def check_against(self, target: Target, origin: str) -> Iterator[str]:
        """Warnings, where these labels did not make `target`: those of a validation file, or of a later day."""
        if target.label.task == "regression":
            if self._first_word[0]:
                raise self._not_a_number()
            if target.skewed and self._least < 0:
                yield f"{origin} has negative labels, which count as 0, since the first training rows had none"
            return
        names = {self._spelling(key): rows for key, rows in self._counts.items() if key not in self._marks}
        if new := [name for name, number in zip(names, target.read_values(list(names)), strict=True) if number is None]:
            rows = sum(map(names.__getitem__, new))
            yield f"{rows:,} row(s) of {origin} are not scored: training has no such class as {show(new[0])}"

    def _not_a_number(self, other_remedy: str = "") -> InputError:
        word, place = self._first_word
        remedy = PLAIN_NUMBERS if self._forms[Form.FORMATTED] else "correct it"
        return InputError(f"{show(word)} is not a plain number; {remedy}{other_remedy}", place)

    def _infer_task(self, classes: int, numbers: int, words: int) -> TaskName:
        if classes == 2:
            return "binary"
        few_whole = self._forms[Form.WHOLE] == numbers and classes <= min(_MAX_INFERRED_INTEGER_CLASSES, numbers // 3)
        return "multiclass" if words or few_whole else "regression"

    def _regression(self, rows: int) -> Target:
        first, second, third = (total / rows for total in self._sums)
        deviation = math.sqrt(max(second - first**2, 0)) or 1.0
        skewed = self._least >= 0 and third - 3 * first * second + 2 * first**3 > 2 * deviation**3
        return Target(Label(column=self.column, task="regression"), (rows,), self._origin + first, deviation, skewed)

    def _negative_then_positive(self, keys: list[str], positive: str | None, place: str) -> list[str]:
        names = " and ".join(show(self._spelling(key)) for key in keys[:2])
        if len(keys) > 2:
            raise InputError(f"has {len(keys)} classes, and a binary task takes two; use --task multiclass", place)
        if positive is None:
            if set(map(_IS_POSITIVE.get, keys)) != {False, True}:
                raise InputError(f"has the classes {names}; say which one the score is for with --positive", place)
            return sorted(keys, key=_IS_POSITIVE.__getitem__)
        found = _read(positive)
        if found is None or (chosen := self._aliases().get(found[1], found[1])) not in keys:
            raise InputError(f"has the classes {names}, and --positive {show(positive)} is neither", place)
        return sorted(keys, key=chosen.__eq__)
