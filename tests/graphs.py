"""Small hand-built ONNX files whose right answers are plain to see."""

import onnx
import onnx.parser

from rawserve.artifact.manifest import METADATA_KEY, encode_manifest

HEADER = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 4]>\n'

# Each row's id and word come back as they arrived, with the sum of its list.
ECHO = """
g (int64[B] id, string[B] word, float[B] x, int64[N] tags__values, int64[M] tags__offsets)
  => (int64[B] same_id, string[B] same_word, float[B] same_x, int64[B] total)
  <int64 axis = {0}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] end = {1000000000}> {
  same_id = Identity(id)
  same_word = Identity(word)
  gap = IsNaN(x)
  fill = Constant<value = float {-1}>()
  same_x = Where(gap, fill, x)
  padded = Concat<axis = 0>(zero, tags__values)
  running = CumSum(padded, axis)
  at = Gather(running, tags__offsets)
  stops = Slice(at, one, end)
  starts = Slice(at, zero, last)
  total = Sub(stops, starts)
}"""

ROOT = "g (float[B] x) => (float[B] root) { root = Sqrt(x) }"

# Answers id * 10 for ids 0 to 3, and fails the whole batch for any other: the load sees no table in a computed tensor.
TABLE = """g (int64[B] id) => (float[B] value) <float[4] table = {0, 10, 20, 30}> {
  size = Shape(table)
  hidden = Reshape(table, size)
  at = Abs(id)
  value = Gather(hidden, at)
}"""

# Answers with `steps` after turning a loop max(steps) times, about a microsecond a turn.
SLOW = """
g (int64[B] steps) => (int64[B] same) <bool go = {1}> {
  turns = ReduceMax<keepdims = 0>(steps)
  same = Loop(turns, go, steps) <body = b (int64 turn, bool on, int64[B] held) => (bool next, int64[B] kept) {
    next = Identity(on)
    kept = Identity(held)
  }>
}"""
FOR_EVER = 2**31 - 1

WIDE = """g (float[B] x) => (float[B, 2000000] y) <int64[1] one = {1}, int64[2] shape = {1, 2000000}> {
  column = Unsqueeze(x, one)
  y = Expand(column, shape)
}"""


def scaled(factor, name="x"):
    return f"g (float[B] {name}) => (float[B] y) <float factor = {{{factor}}}> {{ y = Mul({name}, factor) }}"


def graph_bytes(text, manifest=None):
    """`manifest` is a `Manifest`, or the text to store as one."""
    model = onnx.parser.parse_model(HEADER + text)
    if manifest is not None:
        model.metadata_props.add(
            key=METADATA_KEY, value=manifest if isinstance(manifest, str) else encode_manifest(manifest)
        )
    return model.SerializeToString()


def save_graph(path, text, manifest=None):
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}")
    hidden.write_bytes(graph_bytes(text, manifest))
    return hidden.replace(path)


def save_rollout(folder, text):
    """The file appears whole or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".rollout").write_bytes(text if isinstance(text, bytes) else text.encode())
    (folder / ".rollout").replace(folder / "rollout.toml")
