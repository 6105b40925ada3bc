"""Applies the repairs to a model. A model that has had them needs none, so `wrap` stores them in its files."""

import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from rawserve.artifact.errors import ModelError
from rawserve.artifact.graph_view import ModelView
from rawserve.artifact.protobuf import read_model_fields
from rawserve.artifact.repairs.editor import Editor
from rawserve.artifact.repairs.large_integers import compare_exactly
from rawserve.artifact.repairs.margins import repair_margins
from rawserve.artifact.repairs.scalers import mark_inexact_scalers
from rawserve.artifact.repairs.text import repair_text

_DEFAULT_LOCALE = "en_US.UTF-8"

Repair = Callable[[Editor], None]


def _use_built_in_locale(op: Editor) -> None:
    """Slim Linux images lack the default locale, and `C.UTF-8` changes case alike.

    skl2onnx also gives this node the stop words of an older scikit-learn, by which it would drop whole rows.
    """
    for node in op.model.graph.all_nodes():
        if node.operator != "StringNormalizer":
            continue
        changed: dict[str, str | None] = {}
        if sys.platform == "linux" and (node.attributes.one("locale") or _DEFAULT_LOCALE) == _DEFAULT_LOCALE:
            changed["locale"] = "C.UTF-8"
        if op.model.is_from_scikit_learn and "stopwords" in node.attributes.spans:
            is_cased = node.attributes.one("is_case_sensitive")
            changed |= {"stopwords": None, "case_change_action": "NONE" if is_cased else "LOWER"}
        if changed:
            op.change(node, None, **changed)


STORED_REPAIRS: tuple[Repair, ...] = (repair_text, compare_exactly, repair_margins)
"""Those that suit every host."""
_ALL_REPAIRS = (*STORED_REPAIRS, _use_built_in_locale, mark_inexact_scalers)


def repaired(source: Path | bytes, repairs: Sequence[Repair] = _ALL_REPAIRS) -> Path | bytes:
    """A model that needs no repair comes back as it is, and so does what is no model, for ONNX Runtime to refuse."""
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        try:
            editor = Editor(ModelView(read_model_fields(file)))
        except (ValueError, IndexError):
            return source
        try:
            for repair in repairs:
                repair(editor)
            return editor.edited() or source
        except (ValueError, IndexError, TypeError, AttributeError, RecursionError) as error:
            raise ModelError(f"its graph is damaged, or is not as its converter writes it ({error})") from None
