"""Random requests in every protocol, each with the model and the limits that it is read for."""

import json
import math
import struct
from random import Random
from typing import Any

import numpy as np

from fuzz.parity.values import DTYPES, Entry, Source, Values, make_features

Case = dict[str, Any]
"""`body` is text, with any byte that is not UTF-8 as a surrogate. For the protocol `python`, it is an expression."""

_LIMITS = {
    "max_request_rows": 2,
    "max_request_values": 12,
    "max_list_values": 3,
    "max_string_chars": 5,
    "max_nesting": 4,
}
_NOISE = [*b'{}[],:"\\ 0-.enu\n\x00\xff\xc3']


class Pairs(list[tuple[Any, Any]]):
    """An object that may have a key twice."""


def make_case(seed: int) -> Case:
    chance = Random(seed)
    protocol = chance.choice(["native", "native", "tfserving", "v2", "python"])
    features, values = make_features(chance), Values(chance, protocol)
    case: Case = {"protocol": protocol, "features": features}
    if limits := {name: most for name, most in _LIMITS.items() if chance.random() < 0.08}:
        case["limits"] = limits
    if chance.random() < 0.2:
        case["ignore_unknown"] = True
    if protocol == "python":
        rows = [_row(values, features) for _ in range(chance.randint(0, 3))]
        context = _row(values, features[:1]) if chance.random() < 0.1 else None
        return case | {"body": _python([rows, context], chance)}
    if protocol == "v2":
        document, binary = _tensor_request(values, features)
        case |= {"binary": _damage(binary, values).hex()} if binary is not None else {}
    else:
        document = _request(values, features)
    text = "\ufeff" * values.is_odd(0.05) + _json(document, chance.random() < 0.3, chance.choice(["", "", " ", "\n"]))
    body = _damage(text.encode(errors="backslashreplace"), values)
    return case | {"body": body.decode(errors="surrogateescape"), "outputs": chance.randrange(5)}


def _damage(body: bytes, values: Values) -> bytes:
    if not values.is_odd(0.3):
        return body
    chance = values.chance
    at = chance.randint(0, len(body))
    return (
        body[:at] + bytes(chance.choices(_NOISE, k=chance.randint(0, 1))) + body[at + chance.choice([0, 1, 1, 999]) :]
    )


def _json(node: Any, escaped: bool, space: str) -> str:
    if isinstance(node, Pairs | dict):
        pairs = node.items() if isinstance(node, dict) else node
        fields = (f"{_json(key, escaped, space)}{space}:{_json(value, escaped, space)}" for key, value in pairs)
        return "{" + space + f",{space}".join(fields) + "}"
    if isinstance(node, list):
        return "[" + f",{space}".join(_json(item, escaped, space) for item in node) + space + "]"
    return node if isinstance(node, Source) else json.dumps(node, ensure_ascii=escaped)


def _python(node: Any, chance: Random) -> str:
    if isinstance(node, Pairs):
        text = "{" + ", ".join(f"{key!r}: {_python(value, chance)}" for key, value in node) + "}"
        return f"MappingProxyType({text})" if chance.random() < 0.1 else text
    if isinstance(node, list | tuple):
        items = ", ".join(_python(item, chance) for item in node)
        return f"[{items}]" if isinstance(node, list) else f"({items}{',' * bool(node)})"
    return node if isinstance(node, Source) else repr(node)


def _object(values: Values, pairs: list[tuple[str, Any]]) -> Any:
    """These fields in any order, at times with an unknown or a repeated one."""
    chance = values.chance
    if values.is_odd(0.1):
        return values.awkward()
    if values.is_odd(0.3):
        pairs.append((chance.choice(["A", "other", "instance", "\ud800", ""]), values.awkward()))
    if pairs and values.is_odd(0.3):
        pairs.append((chance.choice(pairs)[0], chance.choice([values.awkward(), chance.choice(pairs)[1]])))
    chance.shuffle(pairs)
    return Pairs(pairs)


def _row(values: Values, features: list[Entry]) -> Any:
    length = values.chance.randint(0, 4)
    sent = [feature for feature in features if values.chance.random() < 0.93]
    return _object(values, [(feature["name"], values.value(feature, length)) for feature in sent])


def _request(values: Values, features: list[Entry]) -> Any:
    chance = values.chance
    lengths = [chance.randint(0, 4) for _ in range(chance.choice([0, 1, 1, 2, 2, 3]))]
    form = chance.choice(["row", "list", "instances", "instances", "inputs", "inputs"])
    if form == "row":
        return _row(values, features)
    if form == "list":
        return [_row(values, features) for _ in lengths]
    fields: list[tuple[str, Any]] = []
    if chance.random() < 0.25:
        fields.append(("context", _row(values, features[-1:])))
        features = features if values.is_odd() else features[:-1]
    if chance.random() < 0.1:
        fields.append(("signature_name", values.element("string")))
    if values.is_odd(0.05):
        fields.append((chance.choice(["instances", "inputs"]), []))

    def column(feature: Entry) -> Any:
        cells = [values.value(feature, length) for length in lengths[values.is_odd(0.2) :]]
        return values.awkward() if values.is_odd(0.1) else cells

    if len(features) == 1 and chance.random() < (0.5 if values.protocol == "tfserving" else 0.03):
        content = column(features[0])
    elif form == "inputs":
        content = _object(values, [(one["name"], column(one)) for one in features if chance.random() < 0.93])
    else:
        content = [_row(values, features) for _ in lengths]
    return _object(values, [*fields, (form, content)])


def _tensor_request(values: Values, features: list[Entry]) -> tuple[Any, bytes | None]:
    chance, tensors = values.chance, []
    lengths = [chance.randint(0, 4) for _ in range(chance.randint(0, 3))]
    for feature in features:
        name, dtype, item = feature["name"], feature["dtype"], feature.get("shape", [])
        if feature["kind"].endswith("list"):
            offsets = [values.element("int8") if values.is_odd(0.2) else int(end) for end in np.cumsum([0, *lengths])]
            tensors.append(_tensor(values, name + "__values", dtype, [sum(lengths), *item]))
            tensors.append(_tensor(values, name + "__offsets", "int64", [len(offsets)], offsets))
        else:
            shape = [len(lengths) + values.is_odd(0.1), *(item or [1] * chance.randint(0, 1))]
            tensors.append(_tensor(values, name, dtype, shape))
    if values.is_odd(0.3):
        tensors.append(_tensor(values, chance.choice(["other", "a", "a__values", "b__offsets"]), "int8", [1]))
    tensors = [tensor for tensor in chance.sample(tensors, len(tensors)) if chance.random() < 0.96]
    fields: list[tuple[str, Any]] = [("inputs", [head for head, _ in tensors])]
    fields.append(("id", values.awkward() if values.is_odd(0.2) else "r"))
    if chance.random() < 0.2:
        fields.append(("parameters", {"binary_data_output": True, "data": {"data": 1}}))
    if chance.random() < 0.2:
        own = chance.choice([{}, {"binary_data": True}, {"binary_data": False}, {"classification": 2}])
        fields.append(("outputs", [{"name": chance.choice("yyyz"), "parameters": own}]))
    pieces = [piece for _, piece in tensors if piece is not None]
    return _object(values, fields), b"".join(pieces) if pieces else None


def _tensor(values: Values, name: str, dtype: str, shape: list[int], flat: Any = None) -> tuple[Any, bytes | None]:
    chance = values.chance
    dtype = chance.choice(DTYPES) if chance.random() < 0.2 else dtype
    flat = flat or [values.element(dtype) for _ in range(math.prod(shape))]
    datatype = "BYTES" if dtype == "string" else dtype.replace("float", "fp").upper()
    head: dict[str, Any] = {"name": name, "shape": shape, "datatype": datatype}
    piece = _pack(flat, dtype) if chance.random() < 0.4 else None
    if piece is not None:
        head["parameters"] = {"binary_data_size": len(piece)}
    else:
        for size in reversed(shape[1:] if chance.random() < 0.5 else []):
            flat = [flat[start : start + size] for start in range(0, len(flat), size)]
        head["data"] = flat[values.is_odd(0.1) :]
    if values.is_odd(0.2):
        head[chance.choice([*head, "data"])] = values.awkward()
    return _object(values, list(head.items())), piece


def _pack(flat: list[Any], dtype: str) -> bytes | None:
    if dtype == "string":
        strings = [str(value).encode(errors="surrogatepass") for value in flat]
        return b"".join(struct.pack("<I", len(string)) + string for string in strings)
    try:
        with np.errstate(all="ignore"):
            return np.array(flat, dtype).tobytes()
    except (ValueError, TypeError, OverflowError):
        return None
