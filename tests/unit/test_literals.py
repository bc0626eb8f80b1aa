"""The model gets words. All other characters are carried, and quantities keep their value."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_levt.text.markup.drafts import mask_draft, mask_match
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.markup.restoring import restore
from fairseq_levt.text.markup.spans import ANY_MASK, MASKED_KINDS, ProtectedRange, Protection
from fairseq_levt.text.names import with_whole_names
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.stages import prepare
from tests.scripted_models import scripted
from tests.text_models import text_model, translated

ALL = Protection.of("all")
MASKED = Protection(MASKED_KINDS, rare=("opening", "closing"))  # as `en-fr` has them
BOTH = pytest.mark.parametrize("masks", [(), MASKED_KINDS], ids=["no masks", "masks"])


def french(function, source, draft=None, masks=MASKED_KINDS, **resources):
    translator = scripted(function, masks, "fr", **resources)
    return translator.translate([source], [draft])[0].text.replace("\u00a0", "~")


def careless(text):
    """Translate as a model does that keeps its masks, loses each sign, and rewrites each word."""
    kept = re.sub(r"[^A-Za-z ]", lambda c: c[0] * bool(ANY_MASK.match(c[0])) or " ", text)
    return " ".join(re.sub("[A-Za-z]+", "ein", kept).split())


def masked_source(source, trained=MASKED):
    languages = ("en", "fr")
    return MaskedSource(
        source, ALL, trained, named=Protection(), languages=languages, can_read=bool
    )


@BOTH
@pytest.mark.parametrize(
    "item",
    [
        *"-5 +3 ±2 1½ 10\u201315 2025-04-03 16:9 192.168.1.10:8080 D5 my-bank.com".split(),
        *"--dry-run -v max_retry_count src/main/index.js origin/main report.pdf .gitignore".split(),
        *r"@garden_club #SaveTheDate C:\Users\Public\report.txt :red_heart: ~/.ssh/ C++".split(),
        *"$1 :count [X5X] %#@files@ %Y-%m-%d %H:%M *.png setUpClass a[0] *size* [[page]]".split(),
        *("> 2", ">= 10", "x = 5", "a != b", "25 m²", "20 °C", "f(a, b)", "{ -brand-name }"),
        *("<amk@amk.ca>", "(*.png *.jpg)", '--name="a b"', "{ $n -> [one] x }"),
        *("<%= name %>", "6'2\"", "A.M. Kuchling"),
    ],
)
def test_an_item_is_copied(masks, item):
    assert item in french(careless, f"Now see {item} in the file.", masks=masks)


@pytest.mark.parametrize(
    "text",
    [
        "The U.S. Senate (i.e., its members) didn't vote... -- and/or he/she left; why?!",
        "“Well—it\u2019s McDonald's ‘best-known’ file(s)”, said Mr. O'Neil & his wife…",  # noqa: RUF001
        "Qu'est-ce que c'est ? « L'été » : ¿qué? Copy/Paste, school,built, pre- and post-war.",
        "Привет, мир! 私は学生です。مرحبا، كيف حالك؟",
    ],
)
def test_prose_has_no_literals(text):
    assert ALL.spans(text) == []


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("An 18-year-old in mid-2013, on the 22nd", ["18", "2013", "22"]),
        ("5월에 Python3을 3回", ["5", "Python3", "3"]),
        ("Read **the report** and [the notes](a.md).", ["**", "**", "[", "](a.md)"]),
        ('Use "-v" or "/tmp" as a "big"-like one.', ["-v", "/tmp"]),
        ("It is *not* YouTube's.", ["*", "*", "YouTube"]),
    ],
)
def test_words_beside_an_item_stay_words(text, spans):
    assert [span.text for span in ALL.spans(text)] == spans


@BOTH
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("at 7:45 p.m.", "at 19:45."),
        ("at 12 AM on Monday, or 12:30pm", "at 00:00 on Monday, or 12:30"),
        ("from 7 to 9 pm, or 11-1 p.m. daily", "from 19:00 to 21:00, or 11:00-13:00 daily"),
        ("It costs £20, €30 or ¥400.", "It costs 20~£, 30~€ or 400~¥."),
        ("for $1.5bn or -$20, up 3.5%", "for 1,5 milliard de dollars or -20~$, up 3,5~%"),
        (
            "It takes 2.5 seconds, or 1,250.75 dollars.",
            "It takes 2,5 seconds, or 1~250,75 dollars.",
        ),
        ("It is 0.5, so keep it > 2.5 or -1.5", "It is 0,5, so keep it > 2,5 or -1,5"),
        ("See 1.5\u20132.5 km on 12.5 m²", "See 1,5\u20132,5 km on 12,5 m²"),
        ("Python 3.12 or 3.13 needs version 2.1 here", None),
        ("It is gone since 3.9, so use numpy 1.26 or 1.2.3", None),
    ],
)
def test_a_quantity_takes_the_targets_format(masks, source, expected):
    assert french(str, source, masks=masks) == (expected or source)


@pytest.mark.parametrize(
    ("source", "written", "expected"),
    [
        ("It costs £20 or €30.", "Pour {0} ou {1} euros.", "Pour 20~£ ou 30~€."),
        ("Up 5% now.", "De {0} pour cent.", "De 5~%."),
        ("It is 5 now.", "Il fait -{0}.", "Il fait - 5."),
        ("Take the D5 now.", "Sur de{0}.", "Sur de D5."),
        ("On the 22nd day.", "Le 22e 2e jour.", "Le 22e jour."),
        ("A dog runs.", "Un chien 7 = court.", "Un chien court."),
        ("Two dogs run.", "2 chiens courent.", "2 chiens courent."),
    ],
)
def test_the_model_adds_nothing_to_a_value(source, written, expected):
    assert french(lambda text: written.format(*ANY_MASK.findall(text)), source) == expected


def test_a_lost_mask_is_forced():
    translator = scripted(lambda text: "nichts", MASKED_KINDS)
    # The scripted model writes nothing but the terms that it is given.
    assert translator.translate(["See a.txt now"])[0].text == "a.txt"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Name\tAge\t\tCountry", "ein\tein\t\tein"),
        ("Images (*.png *.jpg);;All files (*)", "ein (*.png *.jpg);;ein ein (*)"),
        ("%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M"),
        ("Choose File > Open", "ein ein > ein"),
        ("Read <0>the report</0> now", "ein <0>ein ein</0> ein"),
        (
            "See {n, plural, =0 {nothing} one {# file} other {{n} new files}} now",
            "ein {n, plural, =0 {ein} one {# ein} other {{n} ein ein}} ein",
        ),
    ],
)
def test_cells_and_syntax_stay(source, expected):
    assert french(careless, source) == expected


@BOTH
@pytest.mark.parametrize(
    ("source", "draft", "expected"),
    [
        ("We have 5 dogs.", "Nous avons 7 chiens.", "Nous avons 5 chiens."),
        ("We have 5 dogs.", "Nous avons vingt-sept chiens.", "Nous avons 5 chiens."),
        ("We have 5 dogs.", "Nous avons cinq chiens.", None),
        ("Two dogs and 5 cats.", "2 chiens et 7 chats.", "2 chiens et 5 chats."),
        ("It is -5 now.", "Il fait 5.", "Il fait -5."),
        ("It is 5 now.", "Il fait -5.", "Il fait 5."),
        ("See pages 10-15.", "Voir les pages 10 à 15.", None),
        ("See pages 10-15.", "Voir les pages 10 à 16.", "Voir les pages 10-15."),
        ("From 2025-04-03 on.", "Dès le 3 avril 2025.", None),
        ("At 7:45 p.m. today.", "À 19 h 45.", None),
        ("At 7:45 p.m. today.", "À 7 h 45 du soir.", None),
        ("At 7:45 p.m. today.", "À 7 h 45.", "À 19:45."),
        ("It costs $2,000.", "Pour 2000 dollars.", None),
        ("It costs $20.", "Pour 20 euros.", "Pour 20~$."),
        ("Between 5% and 10% now.", "Entre 5 et 10 pour cent.", None),
        ("1,500,000 in the 1980s.", "1,5 million dans les années 80.", None),
        ("It *must* call [the] f(x).", "Il doit appeler `f(x)`.", None),
        ("Keep it > 2 now.", "Gardez-le < 2.", "Gardez-le > 2."),
        ("Keep it >= 10 now.", "Gardez-le 10.", "Gardez-le >= 10."),
        ("It has 25 m² now.", "Il fait 25 m.", "Il fait 25 m²."),
        ("It has 25 m² now.", "Il fait 25 mètres carrés.", None),
        ("At 9 pm today.", "À 9 h du matin.", "À 21:00."),
        ("It goes at 130mph now.", "Il va à 210 km/h.", None),
        ("At 2.15pm it is 50ft up.", "À 14h15, il est à 15 m.", None),
        ("It is 20 to 30 miles away.", "Il est entre 32 et 48 kilomètres.", None),
        ("It is 30 miles away.", "Il est à 40 miles.", "Il est à 30 miles."),
        ("Come at 6.30 today.", "Venez à 6h30.", None),
        ("The U.S army is here.", "L'armée américaine est ici.", None),
        ("In the 21st century.", "Au XXIe siècle.", None),
        ("In the 19th century, or both.", "Au XIXe siècle, ou les deux.", None),
        ("It has 14 thousand dogs.", "Il a 14 000 chiens.", None),
        ("It has 400 thousand dogs.", "Il a quatre cent mille chiens.", None),
        ("It has 14 dogs.", "Il a 14 000 chiens.", "Il a 14 chiens."),
        ("From 12,000 to 16,000 dogs.", "De 12 à 16 000 chiens.", None),
        ("It takes 1.5 hours.", "Il faut 1h30.", None),
        ("It has 2.5 million dogs.", "Il a 2 millions et demi de chiens.", None),
        ("On 20.12.2012 it ends.", "Le 20 décembre 2012, il finit.", None),
        ("He is 6'7\" tall.", "Il mesure deux mètres.", None),
        ("It has 697 dogs.", "En 10 ans, il a 967 chiens.", "En 10 ans, il a 697 chiens."),
        ("Visit my-bank.com now.", "Visitez mon-bank.com.", "Visitez my-bank.com."),
        ("Use read/write on the iPhone.", "En lecture/écriture sur l'iPhone.", None),
    ],
)
def test_a_drafts_values_follow_the_source(masks, source, draft, expected):
    assert french(str, source, draft, masks) == (expected or draft)


@pytest.mark.parametrize(
    "draft",
    [
        "Nous devons devons <b>trouver</b> une à ce problème.",
        "<b>Perdre</b> la clé est un problème pour nous.",  # Its words are gone.
    ],
)
def test_a_drafts_tags_stay_on_their_words(draft):
    masked = masked_source("We must <b>find</b> a solution to this problem.")
    edited = "Nous devons trouver une solution à ce problème."
    expected = edited.replace("trouver", "<b>trouver</b>")
    assert restore(masked, edited, mask_draft(masked, draft)).text == expected


@pytest.mark.parametrize("source", ["A problem.", "A problem 😀."])
def test_the_model_does_not_see_a_drafts_emoji(source):
    translator, draft = scripted(language="fr"), "Un problème 😀."
    read = translator.preprocessor.target.tokens
    assert translator.translate([source], [draft])[0].text == draft
    (sentence,) = prepare([Segment(source, draft)], translator.preprocessor)
    assert list(sentence.draft.tokens) == read("Un problème.")


@BOTH
@pytest.mark.parametrize(
    ("old", "translation", "new", "expected"),
    [
        ("Pay 500 euros now.", "Payez cinq cents euros.", "Pay 900 euros now.", "Payez 900 euros."),
        ("Come at 9 am.", "Venez à 9 h du matin.", "Come at 9 pm.", "Venez à 21:00."),
        ("Ask the dog", "Voir le chien", "Ask the dog <a@b.ca>", "Voir le chien <a@b.ca>"),
        ("Pay $20 now.", "Payez 20 dollars.", "Pay €30 now.", "Payez 30~€."),
        ("Keep it > 2 now.", "Gardez-le > 2.", "Keep it < 2 now.", "Gardez-le < 2."),
        ("Buy 12 eggs at 3.", "Une douzaine à 3.", "Buy 12 eggs at 4.", "Une douzaine à 4."),
        ("A.M. Kuchling", "A.M. Kuchling", "A.M. Kuchling <amk@amk.ca>",
         "A.M. Kuchling <amk@amk.ca>"),
    ],
)  # fmt: skip
def test_a_matchs_values_follow_the_source(masks, old, translation, new, expected, tmp_path):
    (tmp_path / "m.tsv").write_text(f"{old}\t{translation}\n", "utf-8")
    assert french(str, new, None, masks, memory=tmp_path / "m.tsv", match_threshold=0.3) == expected


def test_a_value_that_a_match_has_in_other_words_counts_as_a_changed_word():
    masked, old = masked_source("It has 30 m²."), "It has 25 m²."
    assert mask_match(masked, old, "Il fait 25 m².")[0] == masked.text
    source, draft = mask_match(masked, old, "Il fait 25 mètres carrés.")
    assert source == old
    assert restore(masked, draft.text, draft).text == "Il fait 30 mètres carrés."
    assert restore(masked, draft.text.replace(" mètres carrés", ""), draft).text == "Il fait 30 m²."


def test_a_matchs_own_code_keeps_its_words():
    code = [ProtectedRange(5, 11, "code")]
    _, draft = mask_match(masked_source("See the file."), "See a file.", "Voir `file`.", (), code)
    assert draft.text == "Voir file."


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("À l'IE", "À l'IEEE"),
        ("Fedokov et renkov", "Fedorenkov et Fedorenkov"),
        ("Une Ferrar, un Fedorenko", None),
    ],
)
def test_a_name_is_not_cut(output, expected):
    source = "Fedorenkov sold Ferraris to the IEEE"
    assert with_whole_names(output, source, "", lambda word: list(word.encode())) == (
        expected or output
    )


names = st.text("abxyz", min_size=2, max_size=4)
digits = st.integers(2, 99).map(str)
items = st.one_of(
    st.builds("{}{}".format, st.sampled_from("-- @ # : $ ./ \\ % ^".split()), names),
    st.builds("{}{}{}".format, names, st.sampled_from([*"_./=@+|\\", "::", "->"]), names),
    st.builds("{}{}{}".format, digits, st.sampled_from("-:/x\u2013"), digits),
    st.builds("{}{}".format, st.sampled_from(["-", "> ", "<= ", "v", "§"]), digits),
    st.builds(
        str.format, st.sampled_from(["{{ {} }}", "${{{}}}", "[[{}]]", "{}()", "@{}@"]), names
    ),
)


@settings(max_examples=80)
@given(st.lists(items, min_size=1, max_size=3), st.integers(0, 2), st.booleans(), st.booleans())
def test_items_survive_any_weights(chosen, seed, has_masks, has_draft):
    source = f"Ein {', Hund '.join(chosen)} rennt."
    model = text_model(seed=seed, masks=MASKED_KINDS * has_masks, ctc=True)
    text = translated(model, source, "Ein Hund rennt." if has_draft else None).text
    for item in sorted(chosen, key=len, reverse=True):
        assert item in text or (has_draft and re.fullmatch("[a-z]+/[a-z]+", item))
        text = text.replace(item, " ", 1)
    assert not re.search(r"[\d<>{}@#\\|^*_=+`]", text)
