"""A spec as YAML text."""

import sys
from pathlib import Path
from typing import Any

import yaml

from rawserve.signature.errors import InputError, show


class _Loader(yaml.SafeLoader):
    """Keys stay as written, since YAML would read a column called `no` or `2024` as another type."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        self.flatten_mapping(node)
        written = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or (key.value in written and isinstance(value, yaml.MappingNode)):
                raise yaml.MarkedYAMLError(problem=f"{show(key.value)} is listed twice", problem_mark=key.start_mark)
            written.add(key.value)
            mapping[key.value] = self.construct_object(value, deep=True)
        return mapping


class _TextLoader(_Loader):
    """Values stay as written too, but for gaps. YAML would read Norway's `NO` as false, and the code `010` as 8."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_text = isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":null") and node.value != ".nan"
        return node.value if is_text else super().construct_object(node, deep)


def read_spec_file(path: Path, as_text: bool = False) -> Any:
    try:
        return yaml.load(path.read_bytes(), _TextLoader if as_text else _Loader)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", str(path)) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"not a valid spec: {error.problem}", f"{path}{line}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"not valid YAML: {error}", str(path)) from None


def format_spec(spec: dict[str, Any]) -> str:
    """One feature a line."""
    document: Any = yaml.compose(yaml.safe_dump(spec, sort_keys=False), yaml.SafeLoader)
    [(_, features)] = document.value
    for _, entry in features.value:
        entry.flow_style = True
    return str(yaml.serialize(document, allow_unicode=True, width=sys.maxsize))
