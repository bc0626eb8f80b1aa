import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import fairseq_levt
from fairseq_levt import LevtError
from tests.commands import EXPORTED, MODEL, generate, levt, lines_of, rows, texts
from tests.integration.test_interactive import SOURCE, TARGET


@pytest.fixture(scope="module")
def model(data):
    return fairseq_levt.load(MODEL, data, device="cpu")


def test_agrees_with_generate_in_the_inputs_order(model, data, corpus, monkeypatch):
    monkeypatch.setattr(model.decoder.backend, "batch_tokens", 30)
    results = model.translate(lines_of(corpus / "test.en"))
    output = generate(data, "--print-step")
    assert [result.text for result in results] == texts(output)
    assert [[str(result.steps)] for result in results] == rows(output, "I")
    assert [r.score * 1.442695 for r in results] == pytest.approx(
        [float(s) for s, _ in rows(output, "H")], rel=1e-4
    )
    assert model.translate([]) == []


def test_drafts_terms_and_untidy_text(model):
    results = model.translate(
        [f"\ufeff{SOURCE} \r\n", " ", SOURCE, SOURCE, "twelve"],
        drafts=[None, "", TARGET, None, "zwo\u0308lf"],
        terms=[None, [], None, ["<unk> 😀", " "], None],
    )
    assert [result.text for result in results[:3]] == [TARGET, "", TARGET]
    assert "<unk> 😀" in results[3].text
    assert (results[2].steps, results[4].text, results[4].steps) == (0, "zwo\u0308lf", 0)


@pytest.fixture
def translate():
    """Translates SOURCE with some options of `load`."""

    def translate(draft=None, terms=None, model="model", **options):
        translator = fairseq_levt.load(EXPORTED / model, device="cpu", **options)
        return translator.translate([SOURCE], [draft], [terms])[0]

    return translate


def test_options_for_drafts_and_terms(translate, tmp_path):
    (tmp_path / "terms.tsv").write_text("hundred\tCentum\n")
    assert "Centum" in translate(glossary=tmp_path / "terms.tsv").text

    assert translate("sieben").text != "sieben"
    assert translate("sieben", edit_threshold=1).text == "sieben"
    assert translate("sieben", max_iterations=0).text == "sieben"

    assert "sieben" in translate(terms=["sieben"]).text
    assert translate(terms=["sieben"], soft_terms=True).text == TARGET

    swapped = ["vierzig", "drei"]
    assert translate(terms=swapped, unordered_terms=False).text != TARGET
    assert translate(terms=swapped).text == TARGET
    assert translate(terms=swapped, unordered_terms=True, max_term_orders=1).text != TARGET


@pytest.mark.parametrize("options", [{"beam": 3}, {"int8": True}, {"length_penalty": 0}], ids=str)
def test_an_option_that_keeps_a_good_translation_changes_its_score(options, translate):
    usual, changed = translate(), translate(**options)
    assert changed.text == usual.text == TARGET
    assert changed.score != pytest.approx(usual.score, rel=1e-4)


def test_options_for_the_length(translate):
    def length(**options):
        return len(translate(**options).text.split())

    assert length(max_length=2) == 2 < length(max_length=2, max_length_a=0.5) < length()
    assert length(min_length=15) > length() < length(eos_penalty=20)
    assert length(model="first_pass", max_iterations=0, blank_penalty=-20) < length()
    eager = {"model": "first_pass", "eos_penalty": 20, "skip_threshold": 1}
    assert length(**eager, first_pass_iterations=0) < length(**eager, first_pass_iterations=1)


def test_options_for_the_ngram_model(data, corpus, tmp_path):
    levt(f"ngrams {data} -t de --out {tmp_path / 'ngrams'}")
    search = {"beam": 4, "max_iterations": 0, "ngram_model": tmp_path / "ngrams"}

    def words(**options):
        translator = fairseq_levt.load(EXPORTED / "first_pass", **search, **options)
        results = translator.translate(lines_of(corpus / "test.en"))
        return sum(len(result.text.split()) for result in results)

    assert words(ngram_weight=50) < words() < words(length_bonus=50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ngram_weight": 0.2, "beam": 2}, "--ngram-weight needs --ngram-model"),
        ({"ngram_model": "ngrams"}, "--ngram-model needs --iter-decode-with-beam 2"),
        ({"max_term_orders": 2, "unordered_terms": False}, "needs terms in any order"),
        ({"first_pass_iterations": 1, "max_iterations": 2}, "needs no other limit"),
        ({"fertility_decoding": "argmax"}, "does not apply to the Levenshtein Transformer"),
        ({"beam": 2.5}, "is 2.5; give a whole number"),
        ({"eos_penalty": "1"}, "is '1'; give a number"),
        ({"soft_terms": "no"}, "is 'no'; give true or false"),
        ({"skip_threshold": 2}, "give a value from 0 to 1"),
        ({"edit_threshold": 0.3}, "give a value from 0.5 to 1"),
    ],
    ids=range(10),
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(LevtError, match=message):
        fairseq_levt.load(EXPORTED / "first_pass", **options)


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="no keyword 'ngram_wieght'; did you mean 'ngram_weight'"):
        fairseq_levt.load(EXPORTED / "model", ngram_wieght=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SOURCE,), "sources is one string"),
        (([SOURCE], []), "1 sources but 0 drafts"),
        (([SOURCE], None, ["drei"]), "Sentence 1 .* give a list"),
        (([SOURCE, None],), "Sentence 2 .* NoneType"),
        ((["\udcfc"],), "lone surrogate"),
        ((["a", "two " * 1024],), "Sentence 2 .* 1024 tokens; the limit is 1023"),
        ((["x" * 10**7],), "limit of 100,000 bytes"),
        ((["a", SOURCE], ["zwei " * 1024, None]), "Sentence 1 .* the limit is 1023"),
    ],
    ids=range(8),
)
def test_refusals(arguments, message, model):
    with pytest.raises(LevtError, match=message):
        model.translate(*arguments)


def test_a_folder_with_only_the_vocabulary_is_enough(data, tmp_path):
    for name in ("dict.en.txt", "dict.de.txt", "spm.model"):
        shutil.copy(data / name, tmp_path)
    assert fairseq_levt.load(MODEL, tmp_path).translate([SOURCE])[0].text == TARGET


def test_tune_prefers_editing_only_where_it_helps(data, corpus, tmp_path):
    table = levt(f"tune {MODEL} --data {data} --draft-lang mt").splitlines()
    untouched, boldest = ([float(cell) for cell in table[row].split()] for row in (1, -2))
    assert untouched[3:] == [0, 0]
    assert boldest[1] < untouched[1]
    assert table[-1] != "Best: --edit-threshold 1.0"

    # With the drafts as references, every edit is harm.
    for language, origin in (("en", "en"), ("de", "mt"), ("mt", "mt")):
        shutil.copy(corpus / f"valid.{origin}", tmp_path / f"valid.{language}")
    levt(
        f"prepare -s en -t de --draft mt --valid {tmp_path}/valid --vocab-from {data} "
        f"--out {tmp_path}/data"
    )
    assert levt(f"tune {MODEL} --data {tmp_path}/data --draft-lang mt --metric bleu").endswith(
        "--edit-threshold 1.0\n"
    )


@pytest.mark.parametrize("beam", [1, 4])
def test_threads_may_share_a_translator(beam, corpus):
    shared, sources = (
        fairseq_levt.load(EXPORTED / "first_pass", beam=beam),
        lines_of(corpus / "test.en"),
    )
    with ThreadPoolExecutor(4) as pool:
        found = [result for (result,) in pool.map(lambda line: shared.translate([line]), sources)]
    assert found == [shared.translate([line])[0] for line in sources]


def test_a_glossary_for_one_call_comes_before_the_loaded_one(caplog):
    translator = fairseq_levt.load(EXPORTED / "model", glossary={"seven": "Łódź"})
    translator.translate(["twelve"])
    assert "The glossary matched nothing" in caplog.text
    texts = [translator.translate(["seven"], glossary=g)[0].text for g in ({"seven": "x™"}, None)]
    assert texts == ["x™", "Łódź"]
