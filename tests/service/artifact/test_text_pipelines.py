"""A converted text pipeline counts as scikit-learn does, or refuses the text."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

import rawmodel as rm
import rawserve
from tests.server import serve

WORDS = "red Red coat hat shoe the of and a I x 7 42 café Naïve ÜBER straße привет 東京 ΟΔΟΣ İzmir don't e-mail ٤٢"
RANDOM = np.random.default_rng(0)


def sentences(count, words):
    gaps = [" ", " ", " ", ", ", "\n", "  ", "\xa0", "! "]
    return [
        "".join(RANDOM.choice(words) + RANDOM.choice(gaps) for _ in range(RANDOM.integers(9))) for _ in range(count)
    ]


TRAINING = np.array(sentences(150, WORDS.split()), object)
TEXTS = [*sentences(60, [*WORDS.split(), "unseen", "cafe", "#"]), "", "the", "?"]


def convert(vectorizer, is_told=False, **options):
    graph = to_onnx(vectorizer.fit(TRAINING), TRAINING[:1], options={id(vectorizer): options})
    if is_told:
        graph.metadata_props.add(key="stop_words", value=json.dumps(list(vectorizer.get_stop_words() or [])))
    return graph


def load(folder, graph):
    onnx.save(graph, folder / "m.onnx")
    return rawserve.load(folder / "m.onnx", device="cpu")


def assert_same(model, vectorizer, texts):
    np.testing.assert_allclose(
        model.predict([{"X": each} for each in texts]), vectorizer.transform(texts).toarray(), 1e-5
    )


@pytest.mark.parametrize(
    ("vectorizer", "options"),
    [
        (TfidfVectorizer(), {}),
        (TfidfVectorizer(sublinear_tf=True, stop_words="english"), {}),
        (CountVectorizer(lowercase=False, binary=True), {}),
        (CountVectorizer(), {"keep_empty_string": True}),
        (CountVectorizer(), {"separators": [" ", ","]}),
        (CountVectorizer(token_pattern=r"(?u)\b\w+\b"), {}),
        (CountVectorizer(token_pattern=r"[\w']+"), {}),
        (CountVectorizer(token_pattern=r"\S+"), {}),
        (CountVectorizer(token_pattern="[a-zA-Z0-9_]+"), {}),
        (TfidfVectorizer(ngram_range=(1, 2)), {}),
        (TfidfVectorizer(ngram_range=(1, 3), stop_words="english"), {}),
        (CountVectorizer(ngram_range=(2, 3), stop_words=["hat", "café"]), {}),
        (CountVectorizer(ngram_range=(1, 2), max_df=0.15), {}),
    ],
    ids=repr,
)
def test_counts_are_scikit_learns_for_any_script(tmp_path, vectorizer, options):
    model = load(tmp_path, convert(vectorizer, is_told=vectorizer.ngram_range != (1, 1), **options))
    assert (model.warm, model.rows_run_alone) == (True, False)
    for texts in (TEXTS, [""], ["the"]):
        assert_same(model, vectorizer, texts)


@pytest.mark.filterwarnings("ignore:The conversion of CountVectorizer")
@pytest.mark.parametrize(
    ("vectorizer", "cause"),
    [
        (CountVectorizer(ngram_range=(1, 2), stop_words="english"), "stop words"),
        (CountVectorizer(ngram_range=(1, 2), stop_words=["coat"]), "stop words"),
        (CountVectorizer(ngram_range=(1, 2)), "stop words"),
        (CountVectorizer(token_pattern=r"\b[a-z]{3,}\b"), "outside ASCII"),
        (CountVectorizer(analyzer="char", ngram_range=(1, 3)), "white space"),
    ],
    ids=repr,
)
def test_text_whose_counts_the_file_cannot_tell_is_refused_and_any_other_is_right(tmp_path, vectorizer, cause):
    model, refusals = load(tmp_path, convert(vectorizer)), []
    for text in TEXTS:
        try:
            assert_same(model, vectorizer, [text])
        except rawserve.InputError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < len(TEXTS) - 5
    assert all(each.startswith("X: ") and cause in each for each in refusals)


def test_service_refuses_such_a_text_with_a_400_and_stays_ready(tmp_path):
    vectorizer = CountVectorizer(ngram_range=(1, 2), stop_words="english")
    onnx.save(convert(vectorizer), tmp_path / "m.onnx")
    first, second = next(term for term in vectorizer.vocabulary_ if " " in term).split()
    with serve(tmp_path / "m.onnx") as server:
        reply = server.client.post("/predict", json={"X": f"{first} of the {second}"})
        assert (reply.status_code, "get_stop_words()" in reply.text) == (400, True)
        assert server.predict([{"X": first}]) == vectorizer.transform([first]).toarray().tolist()


def test_stop_words_that_are_not_the_vectorizers_are_refused(tmp_path):
    graph = convert(CountVectorizer(ngram_range=(1, 2)))
    entry = graph.metadata_props.add(key="stop_words", value='["the"]')
    with pytest.raises(rawserve.ModelError, match='holds "the", which is in the vocabulary'):
        load(tmp_path, graph)
    entry.value = "english"
    with pytest.raises(rawserve.ModelError, match="JSON list"):
        load(tmp_path, graph)


def test_text_that_shares_its_input_with_a_category_keeps_its_case_and_refuses_what_it_cannot_lower(tmp_path):
    table = np.stack([TRAINING, np.resize(np.array(["S", "s"], object), len(TRAINING))], 1)
    columns = make_column_transformer((CountVectorizer(), 0), (OneHotEncoder(), [1]), sparse_threshold=0).fit(table)
    model, row = load(tmp_path, to_onnx(columns, table[:1])), ["ÜBER Coat", "S"]
    assert model.predict([{"X": row}]) == columns.transform(np.array([row], object)).tolist()
    with pytest.raises(rawserve.InputError, match=r"X\[0\]: holds İ"):
        model.predict([{"X": ["İzmir", "S"]}])


def test_wrapped_pipeline_is_repaired_too(tmp_path):
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), stop_words="english", sublinear_tf=True)
    spec, path = {"features": {"X": {"kind": "category"}}}, tmp_path / "w.onnx"
    texts = [each for each in TEXTS if each]
    rm.wrap(
        convert(vectorizer, is_told=True),
        spec,
        path,
        check=pd.DataFrame({"X": texts}),
        against=vectorizer.transform(texts).toarray(),
    )
    assert_same(rawserve.load(path, device="cpu"), vectorizer, texts)
    with pytest.warns(UserWarning, match="stop words|unverified") as caught:
        rm.wrap(convert(vectorizer), spec, path)
    assert "get_stop_words()" in str(caught[0].message)
    with pytest.raises(rawserve.InputError, match=r"X: .*stop words"):
        rawserve.load(path, device="cpu").predict([{"X": each} for each in texts])
