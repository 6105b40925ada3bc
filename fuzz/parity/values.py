"""Random features, and raw values for them that are mostly valid and often awkward."""

from decimal import Decimal
from random import Random
from types import MappingProxyType
from typing import Any

import numpy as np

Entry = dict[str, Any]
"""A feature, as a manifest has it."""

INTEGERS = ["int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8"]
FLOATS = ["float32", "float64", "float16"]
DTYPES = [*INTEGERS, *FLOATS, "bool", "string"]
_KINDS = {
    "id": ["int64"] * 6 + INTEGERS,
    "category": ["string"],
    "number": FLOATS,
    "vector": FLOATS * 3 + DTYPES,
    "id_list": ["int64"] * 6 + INTEGERS,
    "category_list": ["string"],
    "number_list": [*FLOATS, "bool"],
    "vector_list": FLOATS * 3 + DTYPES,
    "text": ["string"],
}
_MARKERS = [[], [""], ["NA"], ["", "na", "?"], ["-999"], ["12", "true"], ["é", "12.0"]]
_WORDS = [
    "a", "b", "Hi, you!", " De ", "NA", "na", " NA ", "?", "", " ", "é", "e\u0301", "ΟΔΟΣ Σ", "İx", "a|b", "a, b,,c",
    "|", "1|2", "1,2", "12.0", " 12.0", "-0.0", "012.0", "12", "1.50", "9007199254740993.0", "日本語、です", "😀",
    "a\0", 'q"\\/\n', "\x1f a\x85", "b64", "x" * 13, "TRUE", "[1]", "a b c d e f g",
]  # fmt: skip
_ODD: list[Any] = [
    None, None, True, False, 0, 1, -1, 12, -999, 127, 128, 255, 256, -129, 2049, 65504, 65519.9, 65520, 2**24 + 1,
    2**31, 2**32, 2**53, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64 - 1, 2**64, 2**127, 10**40,
    -(10**39), 2**1024 - 1, 10**400, 0.0, -0.0, 1.0, 12.0, -999.0, 1.5, 0.1, 1e-5, 1e-7, 5e-324, 1e15 + 0.5, 1e16,
    2.0**53, 2.0**53 - 1, 3.4028235e38, 3.4028236e38, 1e39, 1e308, float("nan"), float("inf"), -float("inf"), "1", "0",
    "-1", "+7", " 7 ", "007", "-0", "7.", "7.00", ".5", "-.5e1", "1e3", "1E+18", "1e999", "1_0", "0x1", "\u0661", "--1",
    "+-1", "-", ".", "e5", "1e", "nan", "NaN", "inf", "-Infinity", "null", "true", " False ", "-999", "\x1c1",
    "\xa01\u2003", "18446744073709551615", "18446744073709551616", "-9223372036854775809", "9" * 40, "9" * 41,
    "0" * 45 + "1", "9007199254740992.", "\ud800", "a\udc00", [], [1], [[1]], [None], ["a"], [1, 2], {}, {"a": 1},
    {"b64": "YQ=="}, *_WORDS,
]  # fmt: skip
_BASE64: list[Any] = [
    "YQ==",
    "MTI=",
    "TkE=",
    "w6k=",
    "Pz8_",
    "Pz8/",
    "",
    "YQ",
    "YR==",
    "/w==",
    "Y Q==",
    "é",
    1,
    None,
    [],
]
PYTHON_NAMES = {
    "np": np,
    "Decimal": Decimal,
    "MappingProxyType": MappingProxyType,
    "nan": float("nan"),
    "inf": float("inf"),
}
"""What the source of a Python request may name."""
_OBJECTS = [
    "np.int64(7)", "np.uint64(2**64 - 1)", "np.int8(-1)", "np.uint8(1)", "np.float32(0.1)", "np.float32(2**24)",
    "np.float32(12)", "np.float32(1e-5)", "np.float32(1234567.5)", "np.float16(0.1)", "np.float16(2048)",
    "np.float16(1000.5)", "np.float16(6e-8)", "np.float64(1.5)", "np.float64(1)", "np.float32(nan)", "np.float32(inf)",
    "np.True_", "np.False_", "np.str_('A ')", "Decimal('12')", "Decimal('1')", "Decimal('1.5')", "Decimal('1E+30')",
    "Decimal('NaN')", "Decimal('Infinity')", "Decimal('18446744073709551615')", "b'a'", "{1}", "1j", "range(2)",
    "np.array(1)", "np.array([])", "np.array([1])", "(1,)", "np.array([1.0, nan], 'f')", "np.array(['a', 'B'])",
    "np.array([2**24, 1], 'f')", "np.array([1, None])", "np.datetime64('2020')", "MappingProxyType({})",
]  # fmt: skip


class Source(str):
    """Text that goes into a body as it is."""


def make_features(chance: Random) -> list[Entry]:
    names = chance.sample(["a", "b", "c", "tags", "é", "x y", "b64"], chance.choice([1, 1, 2, 3]))
    if chance.random() < 0.02:
        names[0] = chance.choice(["inputs", "instances", "context", 'q"'])
    features = [_make_feature(chance, name) for name in names]
    if features[0]["kind"].endswith("list") and chance.random() < 0.2:
        features[0]["weights"] = "w"
        features.append(_make_feature(chance, "w", "number_list"))
    return features


def _make_feature(chance: Random, name: str, kind: str = "") -> Entry:
    kind = kind or chance.choice(list(_KINDS))
    entry: Entry = {"kind": kind, "name": name, "dtype": chance.choice(_KINDS[kind])}
    options: dict[str, list[Any]] = {"required": [True], "tidy": [True], "lower": [True], "missing_values": _MARKERS}
    if kind in ("id", "category", "number"):
        options["column"] = [True]
        if kind != "number":
            options["missing"] = [9 if kind == "id" else "?"]
        if chance.random() < 0.1:
            entry |= {"dtype": chance.choice(["bool", *DTYPES]), "required": True}
    else:
        options["separator"] = ["|", ",", ", ", " "]
    if kind.endswith(("list", "text")):
        options |= {"max_length": [1, 2, 3], "padded": [True]}
        entry["overflow"] = chance.choice(["refuse", "keep_first", "keep_last"])
    if kind.startswith("vector"):
        entry["shape"] = chance.choice([[2], [2], [3], [1], [2, 2], [1, 2], [2, 1], []])
    return entry | {option: chance.choice(pool) for option, pool in options.items() if chance.random() < 0.25}


class Values:
    """`odd` is the share of values that come from the awkward ones."""

    def __init__(self, chance: Random, protocol: str) -> None:
        self.chance, self.protocol = chance, protocol
        self.odd = chance.choice([0.0, 0.03, 0.1, 0.3, 0.6])

    def is_odd(self, share: float = 1.0) -> bool:
        return self.chance.random() < self.odd * share

    def awkward(self) -> Any:
        chance = self.chance
        if self.protocol == "python" and chance.random() < 0.5:
            return Source(chance.choice(_OBJECTS))
        if self.protocol == "tfserving" and chance.random() < 0.3:
            return {"b64": chance.choice(_BASE64)}
        if self.protocol != "python" and chance.random() < 0.05:
            return Source(chance.choice(["-0", "1E2", "1e999", "12.000", "0e0", "1e-999", '"\\u0061"', "9" * 4400]))
        return chance.choice(_ODD)

    def element(self, dtype: str) -> Any:
        chance = self.chance
        if self.is_odd():
            return self.awkward()
        if dtype == "string":
            return chance.choice(_WORDS) if chance.random() < 0.9 else chance.random() * 10 ** chance.randint(-8, 15)
        if dtype == "bool":
            return chance.choice([True, False, 0, 1])
        if dtype in FLOATS:
            number = round(chance.uniform(-9, 9), chance.choice([0, 1, 17]))
        else:
            number = chance.getrandbits(64 if dtype.endswith("64") and chance.random() < 0.3 else 6)
        return str(number) if chance.random() < 0.2 else number

    def array(self, dtype: str, shape: list[int]) -> Any:
        if not shape:
            return self.element(dtype)
        if self.is_odd(0.2):
            return self.awkward()
        size = shape[0] + self.chance.choice([-1, 1]) * self.is_odd(0.2)
        items = [self.array(dtype, shape[1:]) for _ in range(size)]
        if self.protocol == "python" and self.chance.random() < 0.3:
            if all(type(item) in (int, float) and abs(item) < 100 for item in items):
                return Source(f"np.array({items}, {self.chance.choice('efdq')!r})")
            return tuple(items)
        return items

    def value(self, feature: Entry, length: int) -> Any:
        """One row's value. A list has `length` items, which lets weights match."""
        chance, shape = self.chance, feature.get("shape", [])
        if feature["kind"].endswith("list"):
            shape = [length, *shape]
        elif feature.get("column") and chance.random() < 0.5:
            shape = [1]
        value = self.array(feature["dtype"], shape)
        if feature.get("separator") and isinstance(value, list) and chance.random() < 0.5:
            return feature["separator"].join(map(str, value))
        return value
