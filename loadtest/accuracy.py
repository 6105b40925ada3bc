"""The AUC of `rawmodel train` beside CatBoost's, both with their defaults, on the same rows and columns.

`docs/training-results.md` says where each file is from. Times are CPU seconds, on one thread. Linux only.
"""

import runpy
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import typer
from catboost import CatBoostClassifier
from sklearn.metrics import roc_auc_score

import rawserve
from loadtest.training import RECIPE, rawmodel

BY_TIME = "movielens-by-time"
FLIGHTS = 100_000
CENSUS_COLUMNS = "age work weight education years marriage job relation race sex gain loss hours country income"


class Table(NamedTuple):
    """The label is `y`. CatBoost must be told the `categories` and `texts`, and `rawmodel` infers them."""

    train: Any
    test: Any
    categories: Sequence[str]
    texts: Sequence[str] = ()
    flags: Sequence[str] = ()


def every_fifth(frame: Any, categories: Sequence[str], texts: Sequence[str] = ()) -> Table:
    is_test = np.arange(len(frame)) % 5 == 4
    return Table(frame[~is_test], frame[is_test], categories, texts)


def labelled(frame: Any, column: str, is_positive: Callable[[Any], Any]) -> Any:
    return frame.drop(columns=column).assign(y=is_positive(frame[column]))


def strings(frame: Any) -> list[str]:
    return [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]


def from_recipe(script: str, function: str, *arguments: object) -> Any:
    return runpy.run_path(str(RECIPE.with_name(script)))[function](*arguments)


def movielens(data: Path, tables: Path) -> Table:
    frame = labelled(pd.DataFrame(from_recipe("movielens.py", "ratings", data / "movielens")), "liked", np.asarray)
    return every_fifth(frame, ["userId", "movieId", "genres"])


def movielens_by_time(data: Path, tables: Path) -> Table:
    [rows] = from_recipe(RECIPE.name, "periods", data / "movielens", 1)
    frame, cut = labelled(pd.DataFrame(rows), "liked", np.asarray), round(len(rows) * 0.85)
    flags = ["--split-by", "time", "--exclude", "time"]
    return Table(frame[:cut], frame[cut:].drop(columns="time"), ["userId", "movieId", "genres"], flags=flags)


def tate(data: Path, tables: Path) -> Table:
    columns = ["artist_id", "medium", "classification", "subjects", "title", "width_mm", "height_mm", "year"]
    works = pd.read_json(data / "tate/artworks.jsonl.gz", lines=True)[columns].dropna(subset="year")
    frame, is_test = labelled(works, "year", lambda year: year >= 1960), works.artist_id % 5 == 0
    return Table(frame[~is_test], frame[is_test], columns[:3], columns[3:5])


def sentences(data: Path, tables: Path) -> Table:
    rows = from_recipe("sentiment.py", "sentences", data / "sentences")
    frame = labelled(pd.DataFrame(rows), "positive", lambda label: label == 1)
    return every_fifth(frame, [], strings(frame))


def access(data: Path, tables: Path) -> Table:
    frame = labelled(pd.read_csv(tables / "amazon.csv"), "ACTION", lambda action: action == 1)
    return every_fifth(frame, list(frame)[:-1])


def census(data: Path, tables: Path) -> Table:
    people = pd.read_csv(tables / "adult.data", names=CENSUS_COLUMNS.split(), skipinitialspace=True)
    frame = labelled(people, "income", lambda income: income == ">50K")
    return every_fifth(frame, strings(frame))


def flights(data: Path, tables: Path) -> Table:
    columns = ["month", "day", "hour", "carrier", "flight", "tailnum", "origin", "dest", "distance", "arr_delay"]
    flown = pd.read_csv(tables / "flights.csv.zip")[columns].dropna().sample(FLIGHTS, random_state=0)
    return every_fifth(labelled(flown, "arr_delay", lambda minutes: minutes > 15), columns[:-2])


def lectures(data: Path, tables: Path) -> Table:
    ratings = pd.read_csv(tables / "InstEval.csv")[["s", "d", "studage", "lectage", "service", "dept", "y"]]
    return every_fifth(labelled(ratings, "y", lambda rating: rating >= 4), ["s", "d", "dept"])


def bank(data: Path, tables: Path) -> Table:
    frame = labelled(pd.read_csv(tables / "bank-full.csv", sep=";"), "y", lambda answer: answer == "yes")
    return every_fifth(frame, strings(frame))


def exams(data: Path, tables: Path) -> Table:
    pupils = pd.read_csv(tables / "Chem97.csv")[["lea", "school", "gender", "age", "gcsescore", "score"]]
    return every_fifth(labelled(pupils, "score", lambda score: score >= 8), ["lea", "school", "gender"])


def strikes(data: Path, tables: Path) -> Table:
    reports = pd.read_csv(tables / "birds.csv").drop(columns=["rownames", "operator", "remarks", "date"])
    return every_fifth(frame := labelled(reports, "effect", pd.notna), strings(frame))


_NOT_BY_TIME = movielens, tate, sentences, access, census, flights, lectures, bank, exams, strikes
SETS = {each.__name__: each for each in _NOT_BY_TIME} | {BY_TIME: movielens_by_time}


def ours(table: Table, folder: Path) -> tuple[float, float]:
    table.train.to_parquet(data := folder / "rows.parquet", index=False)
    run = rawmodel("train", data, "--label", "y", *table.flags, "--out", model := folder / "model.onnx")
    scores = rawserve.load(model, device="cpu").predict(table.test.drop(columns="y"))
    return roc_auc_score(table.test.y, scores), run.seconds


def theirs(table: Table) -> tuple[float, float]:
    """A list is one category, or a text whose words are its values."""

    def spell(value: Any) -> str:
        return " ".join(each.replace(" ", "_") for each in value) if isinstance(value, list) else str(value)

    def columns(frame: Any) -> Any:
        spelt = {name: frame[name].map(spell) for name in (*table.categories, *table.texts)}
        return frame[table.test.columns].drop(columns="y").assign(**spelt)

    model, start = CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False), time.process_time()
    model.fit(columns(table.train), table.train.y, list(table.categories), list(table.texts))
    seconds = time.process_time() - start
    return roc_auc_score(table.test.y, model.predict_proba(columns(table.test))[:, 1]), seconds


def main(
    data: Annotated[Path, typer.Argument(help="The folder of movielens/, tate/ and sentences/.")],
    tables: Annotated[Path, typer.Argument(help="The folder of the other files.")],
    only: Annotated[str, typer.Option(help="Some of these.")] = ",".join(SETS),
) -> None:
    leads = []
    print("| Data | Training rows | AUC | CatBoost's | Lead | Time | CatBoost's |\n" + "|---" * 7 + "|")
    for name in only.split(","):
        table = SETS[name](data, tables)
        with tempfile.TemporaryDirectory() as scratch:
            (own, seconds), (other, other_seconds) = ours(table, Path(scratch)), theirs(table)
        areas = f"{own:.4f} | {other:.4f} | {own - other:+.4f}"
        print(f"| {name} | {len(table.train):,} | {areas} | {seconds:.0f} s | {other_seconds:.0f} s |", flush=True)
        leads += [own - other] * (name != BY_TIME)
    if leads:
        print(f"\nThe mean lead, without {BY_TIME}, is {np.mean(leads):+.4f}.")


if __name__ == "__main__":
    typer.run(main)
