"""The ten best movies that a user has not rated, chosen from all of MovieLens in one request.

python models/recipes/movielens.py ml-latest-small movielens.onnx
rawserve serve movielens.onnx &
python models/recipes/rank_movies.py ml-latest-small 414 http://localhost:8000
"""

import csv
import json
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any


def read(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def best_movies(folder: Path, user: int, url: str) -> Any:
    rated = {row["movieId"] for row in read(folder / "ratings.csv") if int(row["userId"]) == user}
    request = {
        "context": {"userId": user},
        "instances": [
            # The title is no feature. It is allowed because `keep` names it.
            {"movieId": int(movie["movieId"]), "genres": movie["genres"].split("|"), "title": movie["title"]}
            for movie in read(folder / "movies.csv")
            if movie["movieId"] not in rated
        ],
        "parameters": {"top_k": 10, "keep": ["movieId", "title"]},
    }
    try:
        with urllib.request.urlopen(f"{url.rstrip('/')}/predict", json.dumps(request).encode()) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as refusal:
        sys.exit(f"error: {json.load(refusal)['error']}")


def main(folder: str, user: str, url: str) -> None:
    reply = best_movies(Path(folder), int(user), url)
    for score, movie, title in zip(reply["predictions"], *reply["kept"].values(), strict=True):
        print(f"{score:.3f} {movie:>6} {title}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
