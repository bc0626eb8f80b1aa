"""What the default settings do to paragraphs, markup, numbers, case and unknown characters."""

import collections
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from fairseq_levt import LevtError
from fairseq_levt.text.markup.spans import ANY_MASK, KINDS, Protection
from fairseq_levt.text.sentences import split_sentences
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.translation.explanation.report import explain
from fairseq_levt.translation.translator import Translator
from tests.scripted_models import scripted, word_for_word
from tests.text_models import VOCABULARIES, text_model, translated

BOTH = pytest.mark.parametrize("masks", [(), KINDS], ids=["no masks", "masks"])


def result(translator, source, draft=None, terms=None):
    return translator.translate([source], [draft], [terms])[0].text


@BOTH
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "A dog runs. Two dogs play! A girl sings.",
            "Ein Hund rennt. Zwei Hunde spielen! Ein Mädchen singt.",
        ),
        ("A dog runs.\r\n\r\n  A girl sings.\n", "Ein Hund rennt.\r\n\r\n  Ein Mädchen singt.\n"),
        ("dogs\nchildren", "Hunde\nKinder"),
        ("Two dogs play\nin the snow.", "Zwei Hunde spielen\nim der Schnee."),
        ("\n \n", ""),
        ("Zoë runs.", "Zoë rennt."),
        ("A man runs in Москва.", "Ein Mann rennt im Москва."),
        ("😀", "😀"),
        ("... --- ?", "... --- ?"),
        ("👩🏽‍🚀 A dog runs ❤️ today. 🎉", "👩🏽‍🚀 Ein Hund rennt ❤️ heute. 🎉"),
        ("A man reads “the manual” today.", "Ein Mann liest “der Handbuch” heute."),
        ("it\u2019s a \ufb01le", "ist's ein Datei"),
        ("TWO DOGS PLAY IN THE SNOW", "ZWEI HUNDE SPIELEN IM DER SCHNEE"),
        ("OPEN https://a.example/x NOW", "ÖFFNE https://a.example/x JETZT"),
        ("Two Dogs Play In The Snow", "Zwei Hunde spielen im der Schnee"),
        ("Two chil\u00addren are play\u200bing.\u200e", "Zwei Kinder sind spielend."),
        ("open %s now", "öffne %s jetzt"),
        ("A <b>black</b> dog runs.", "Ein <b>schwarzer</b> Hund rennt."),
        ("<i>A girl sings.</i>", "<i>Ein Mädchen singt.</i>"),
        (
            "<i>A dog runs. A girl sings.</i> Now.",
            "<i>Ein Hund rennt. Ein Mädchen singt.</i> Jetzt.",
        ),
        ("A dog<br>runs", "Ein Hund<br>rennt"),
        ("A man pays $20 for a hat.", "Ein Mann zahlt 20\u00a0$ für ein Hut."),
        ("A man pays 1,250.5 for Python 3.11", "Ein Mann zahlt 1.250,5 für Python 3.11"),
    ],
)
def test_defaults_lose_nothing(masks, source, expected):
    assert result(scripted(masks=masks), source) == expected


def test_the_model_sees_whole_sentences_in_ordinary_case():
    translator = scripted()
    result(translator, '"A dog runs. A girl sings." TWO DOGS PLAY\n\nA man reads\nthe manual.')
    assert sorted(translator.decoder.backend.sources) == [
        '"A dog runs.', "A girl sings.\"", "A man reads the manual.", "Two dogs play"
    ]  # fmt: skip


def test_only_english_gets_title_case():
    assert result(scripted(str, language="en"), "Two Dogs In The Snow") == "Two Dogs in the Snow"


def test_the_defaults_can_be_turned_off():
    translator = scripted(lambda text: "nichts", protect="none")
    translator.splits_sentences = False
    assert result(translator, "See https://a.example. Open 2 files.") == "nichts"


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("Mr. Smith runs. He is 3.5 m tall.", ["Mr. Smith runs.", "He is 3.5 m tall."]),
        ('"Stop!" he said. "Why?"', ['"Stop!" he said.', '"Why?"']),
        ("<b>One.</b> <i>Two.</i>", ["<b>One.</b>", "<i>Two.</i>"]),
        ("Call ``a. B``. Then stop.", ["Call ``a. B``.", "Then stop."]),
        ("一。二。", ["一。", "二。"]),
    ],
)
def test_sentences(text, sentences):
    found = split_sentences(text, "en", Protection.of("all").spans(text))
    assert [text[each.start : each.stop] for each in found] == sentences


def test_a_paragraphs_draft_and_terms_go_to_their_sentences():
    source, translator = "A dog runs.\nA girl sings.", scripted()
    draft = "Ein Hund  läuft.\n\nEin Kind singt."
    assert result(translator, source, draft) == draft
    assert result(translator, source, None, ["Mädchen"]) == "Ein Hund rennt.\nMädchen"


def test_explain_splits_as_translate_does():
    translator = Translator(text_model(ctc=True), {"history": True, "max_iterations": 1})
    source = "Ein Hund rennt. Ein Hund, <b>12</b>."
    report = explain(translator, source, "", [])
    assert report.text == result(translator, source)
    assert report.text == " ".join(result(translator, s) for s in (source[:15], source[16:]))


def test_a_long_draft_raises_the_default_length_limit():
    draft = " ".join(["Hund"] * 224)
    assert translated(text_model(), "Hund", draft, edit_threshold=1.0).text == draft
    with pytest.raises(LevtError, match="the limit is 200"):
        translated(text_model(), "Hund", draft, max_length_b=200)


@pytest.mark.parametrize("kind", VOCABULARIES)
def test_an_unknown_word_owns_all_its_characters(kind):
    encoded = text_model(kind).preprocessor().target("Ein Hund Hund Москва (Ђorđe).")
    third = encoded.tokens_at(range(9, 13))
    assert "".join(encoded.chunks[third.start : third.stop]) == " Hund"
    assert "".join(encoded.chunks) == encoded.text
    assert EncodedText(encoded.text, encoded.tokens, encoded.vocabulary).ends == encoded.ends


@pytest.mark.parametrize(
    ("source", "written", "expected"),
    [
        ("A man pays 20 for a hat.", "Eine Frau20 eine Hut 20.", "Eine Frau eine Hut 20."),
        ("A man pays 20.", "Eine Frau20.", "Eine Frau 20."),
        ("A man pays 1,250 now.", "Er zahlt 1 25 jetzt.", "Er zahlt 1.250 jetzt."),
        ("Two of 20 dogs", "2 von 20 Hunden", "2 von 20 Hunden"),
        ("1,000 dogs", "1000 Hunde", "1.000 Hunde"),
        ("1,000 dogs", "1,000 Hunde", "1.000 Hunde"),
    ],
)
def test_a_number_keeps_its_value(source, written, expected):
    assert result(scripted(lambda text: written), source) == expected


@BOTH
@pytest.mark.parametrize("protect", [None, "all"])
@pytest.mark.parametrize(
    ("source", "draft"),
    [
        ("1,000 dogs run 3.5 km.", "3,5 km rennen 1.000 Hunde."),
        ("Forty dogs run.", "40 Hunde rennen."),
        ("A <b>dog</b> “runs” 😀", "Es „rennt“ ein<b> Hund </b>!"),
    ],
)
def test_a_right_draft_stays(masks, protect, source, draft):
    draft = draft.replace("<b> Hund </b>", " <b>Hund</b>") if masks else draft
    assert result(scripted(masks=masks, protect=protect), source, draft) == draft


@BOTH
def test_by_default_a_draft_may_reword_numbers_and_add_markup(masks):
    draft = "Um 15 Uhr, 100%ig in <i>Moskau</i>: https://a.example"
    assert result(scripted(masks=masks), "At 3 pm in Москва", draft) == draft


@BOTH
@pytest.mark.parametrize("kind", ["bytes", "lossy"])
@pytest.mark.parametrize(
    ("source", "glossary", "terms", "term"),
    [
        ("Ein corona Hund 19", {"corona": "COVID-19"}, None, "COVID-19"),
        ("Ein Hund 12", None, ["ISO 9001"], "ISO 9001"),
        ("Ein ISO 9001 Hund", None, ["ISO 9001"], "ISO 9001"),
        ("Ein Windows 10 Hund", {"Windows 10": None}, None, "Windows 10"),
        ("Ein Hun\u00add", {"Hund": "Köter"}, None, "Köter"),
    ],
)
def test_terms_own_their_numbers(masks, kind, source, glossary, terms, term):
    model, resources = text_model(kind, masks=masks * (kind == "bytes")), {"glossary": glossary}
    text = translated(model, source, None, terms, resources | {"protect": "numbers"}).text
    assert term in text
    assert text.count("9001") == ("9001" in term)


def test_an_entry_with_a_capital_needs_the_capital():
    translator = scripted(glossary={"May": "Mai"})
    assert "Mai" not in result(translator, "It may rain.")
    assert "Mai" in result(translator, "In May.")


@BOTH
@pytest.mark.parametrize(
    ("old", "translation", "new", "expected"),
    [
        ("A man reads https://a.example/old today.", "Ein Mann liest heute https://a.example/old.",
         "A man reads https://b.example/new today.", "Ein Mann liest heute https://b.example/new."),
        ("Open %s now.", "Jetzt %s öffnen.", "Open %d now.", "Jetzt %d öffnen."),
        ("A man pays 1,000.", "1.000 zahlt er.", "A man pays 2,500.", "2.500 zahlt er."),
        ("See <b>the file</b> now.", "Nun <b>die Datei</b>.", "See <i>the file</i> now.",
         "Nun <i>die Datei</i>."),
    ],
)  # fmt: skip
def test_a_match_gets_the_new_sources_spans(masks, old, translation, new, expected, tmp_path):
    (tmp_path / "m.tsv").write_text(f"{old}\t{translation}\n", "utf-8")
    assert result(scripted(masks=masks, memory=tmp_path / "m.tsv"), new) == expected


def test_an_output_that_cannot_be_mended_is_refused(monkeypatch):
    monkeypatch.setattr("fairseq_levt.text.markup.restoring._false", lambda *_: [])
    with pytest.raises(LevtError, match="would damage a tag"):
        result(scripted(lambda text: f"{text} https://false.example"), "See https://a.example")


def test_an_empty_output_counts_as_cut():
    assert scripted(lambda text: "").translate(["A dog runs."])[0].cut


@pytest.mark.parametrize("source", ["one %s " * 200, f"a {'<b>' * 1400}dog{'</b>' * 1400} runs"])
def test_many_spans_take_one_run_of_the_model(source):
    translator = scripted()
    assert result(translator, source.strip()) == word_for_word(source.strip())
    assert len(translator.decoder.backend.sources) == 1


SPANS = ["%s", "%d", "{name}", "``a b``", "https://x.org/a", "<br/>", "12", "7.5"]
UNREADABLE = ["Москва", "Zoë", "😀", "ไทย", "שלום"]
pieces = st.sampled_from(
    [*SPANS, *UNREADABLE, "Ein", "Hund", "rennt.", "小狗", "Katze", "a,", "\n"]
)
nested = st.recursive(
    pieces,
    lambda inner: st.builds(
        lambda name, parts: f"<{name}>{' '.join(parts)}</{name}>",
        st.sampled_from("bi"),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=4,
)
sources = st.lists(nested, min_size=1, max_size=4).map(lambda parts: " ".join(["Hund", *parts]))


def tree(text):
    """The nesting of a text's tags, in which siblings may change places."""

    def shape(element):
        return element.tag, sorted(map(shape, element))

    return shape(etree.fromstring(f"<all>{''.join(re.findall('</?[bi]>', text))}</all>"))


@settings(max_examples=150)
@given(
    source=sources,
    other=sources,
    role=st.sampled_from([None, "draft", "match"]),
    terms=st.lists(st.sampled_from(["ISO 9001", "Köter", "猫"]), max_size=2, unique=True),
    kind=st.sampled_from(["bytes", "masks", "lossy"]),
    seed=st.integers(0, 2),
    ctc=st.booleans(),
)
def test_spans_terms_matches_and_drafts_together(
    source, other, role, terms, kind, seed, ctc, tmp_path_factory
):
    masks = KINDS * (kind == "masks")
    model = text_model(kind.replace("masks", "bytes"), seed, masks=masks, ctc=ctc)
    resources = {"glossary": {"Katze": "COVID-19"}, "protect": "all", "match_threshold": None}
    if role == "match" and other.split() != source.split():
        path, line = tmp_path_factory.mktemp("memory") / "m.tsv", " ".join(other.split())
        path.write_text(f"{line}\t{line.replace('Hund', 'Tier')}\n", "utf-8")
        resources |= {"memory": path, "match_threshold": 0.2}
    text = translated(model, source, other if role == "draft" else None, terms, resources).text

    for term in terms + ["COVID-19"] * ("Katze" in source):
        assert term in text
    counts = collections.Counter(span.text for span in Protection.of("all").spans(text))
    for span in SPANS[:-2]:
        assert counts[span] == source.count(span)
    assert len(re.findall(r"7[.,]5", text)) >= source.count("7.5")
    assert re.findall("%[sd]", text) == re.findall("%[sd]", source)
    assert tree(text) == tree(source)
    assert "<unk>" not in text
    assert not ANY_MASK.search(text)
    if not role:
        assert all(text.count(word) >= source.count(word) for word in UNREADABLE)
        assert text.strip().count("\n") == source.strip().count("\n")


def test_an_acronym_in_a_title_keeps_its_capitals():
    assert scripted().translate(["The Black DOG Runs"])[0].text == "Der schwarzer DOG rennt"


def test_an_address_before_a_colon_is_written_once():
    source = "clone git@a.example:dog.git now"
    assert scripted(str, source_is_draft=True).translate([source])[0].text == source
