import collections

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from fairseq_levt import LevtError
from fairseq_levt.text.markup.drafts import mask_match
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.markup.restoring import restore
from fairseq_levt.text.markup.spans import KINDS, MASKED_KINDS, MASKS, Protection
from tests.text_models import text_model, translated

ALL = Protection.of("all")
NAMED = Protection.of(MASKED_KINDS)
SPANS = "%s %d %(n)s {} {name} :func:`len` ``a`` https://x.org/a 12 3.5 <br/> &amp;".split()
plain = st.sampled_from([*SPANS, "Ein", "Hund", "rennt."])
nested = st.recursive(
    plain,
    lambda inner: st.builds(
        lambda name, parts: f"<{name}>{' '.join(parts)}</{name}>",
        st.sampled_from("bi"),
        st.lists(inner, min_size=1, max_size=2),
    ),
    max_leaves=3,
)
sources = st.lists(nested, min_size=1, max_size=4).map(lambda parts: " ".join(["Ein", *parts]))


def found(text, protection=NAMED):
    return [span.text for span in protection.spans(text)]


def assert_intact(source, output):
    assert collections.Counter(found(output.replace("3,5", "3.5"))) == collections.Counter(
        found(source)
    )
    unnumbered = [[s for s in found(text) if s in ("%s", "%d", "{}")] for text in (source, output)]
    assert unnumbered[0] == unnumbered[1]
    tags = "".join(span for span in found(output) if span.startswith("<"))
    assert etree.fromstring(f"<all>{tags}</all>") is not None


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        (
            '<a href="x>y" hidden>go</a><br/>&#160;',
            ['<a href="x>y" hidden>', "</a>", "<br/>", "&#160;"],
        ),
        ("1 < 2 and a > b, 100% sure", ["1", "2", "100"]),
        ("%1$s, %(n).2f, %-5ld%%, %1", ["%1$s", "%(n).2f", "%-5ld", "%%", "%1"]),
        ("{0:>{w}} {{ user }} ${HOME} {a.b!r}", ["{0:>{w}}", "{{ user }}", "${HOME}", "{a.b!r}"]),
        ("See https://x.org/a_(b), or me@x.org.", ["https://x.org/a_(b)", "me@x.org"]),
        (
            "%<PRIu64> %L1 $name %count% {0,number} 20%off",
            ["%<PRIu64>", "%L1", "$name", "%count%", "{0,number}", "20"],
        ),
        ("見てhttps://x.org/aを3回", ["https://x.org/a", "3"]),
        (":c:func:`f` ``a`b`` `x <u>`_ `y`", [":c:func:`f`", "``a`b``", "`x <u>`_", "`y`"]),
        ("utf8, v1.2 and 1,000.5 or 2nd", ["1,000.5"]),
    ],
)
def test_what_is_a_span(text, spans):
    assert found(text) == spans


def test_a_users_pattern():
    protection = Protection.of("numbers", r"(?i)([a-z])\1-\d+")
    assert found("AA-12 and ab-3", protection) == ["AA-12", "3"]


@pytest.mark.parametrize(
    ("kinds", "pattern", "message"),
    [("tag", None, "choose from"), (None, "(", "no regular"), (None, "a*", "matches empty")],
)
def test_bad_settings(kinds, pattern, message):
    with pytest.raises(LevtError, match=message):
        Protection.of(kinds, pattern)


@settings(max_examples=400)
@given(sources, st.booleans(), st.data())
def test_any_output_is_mended(source, has_masks, data):
    masked = MaskedSource(source, ALL, ALL if has_masks else Protection())
    junk = [*masked.stand_ins * 3, *SPANS, *MASKS[:2], *"`<>%{}&:.7 x", " ", " ", "</b>"]
    assert_intact(source, restore(masked, "".join(data.draw(st.lists(st.sampled_from(junk))))).text)


@given(sources, st.integers(0, 2), st.sampled_from([(), KINDS]), st.booleans())
def test_spans_survive_any_weights(source, seed, masks, ctc):
    model = text_model(seed=seed, masks=masks, ctc=ctc)
    assert_intact(source, translated(model, source, resources={"protect": "all"}).text)


@pytest.mark.parametrize("masks", [(), KINDS])
@pytest.mark.parametrize(
    ("source", "draft", "expected"),
    [
        ("See :func:`len`.", "Voir :func:`abs`.", "Voir :func:`len`."),
        ("Click <b>Save</b>.", "Sur <b>Enregistrer</b>.", "Sur <b>Enregistrer</b>."),
        ("Click Save.", "Sur <b>Enregistrer</b> ``x``.", "Sur Enregistrer."),
        ("%s has %d", "%d à\u00a0%s", "%s à\u00a0%d"),
        ("{a} has {b}", "{b} à {c}", "{b} à {a}"),
        ("<b><i>a</i></b>", "<b><i>x</b></i>", "<b><i>x</i></b>"),
    ],
)
def test_a_drafts_spans_become_the_sources(masks, source, draft, expected):
    model, resources = text_model(masks=masks), {"protect": "all"}
    assert translated(model, source, draft, None, resources, edit_threshold=1.0).text == expected


def test_a_matchs_spans_follow_their_places():
    masked = MaskedSource("Copy ``b`` to ``c``.", ALL, ALL)
    source, target = mask_match(masked, "Copy ``a`` to ``b``.", "Vers ``b``, copie ``a``.")
    assert source == masked.text
    assert restore(masked, target.text).text == "Vers ``c``, copie ``b``."


def test_more_spans_than_masks_and_a_masks_own_character():
    source = " x ".join([*map(str, range(30)), MASKS[0]])
    masked = MaskedSource(source, ALL, ALL)
    assert restore(masked, masked.text).text == source
