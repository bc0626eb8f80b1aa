"""Protected spans, memories and catalogues, through the commands."""

import json
import shutil
import subprocess

import pytest
from lxml import etree
from translate.storage import pypo

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.text.markup.spans import Protection, mask_of
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.stages import prepare
from tests.commands import (
    EXPORTED,
    TEACHER_FLAGS,
    generate,
    interactive,
    levt,
    lines_of,
    rows,
    texts,
    train,
)

ALL = Protection.of("all", r"#\w+")
CATALOGUE = r"""# A translator's note.
msgid ""
msgstr ""
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#. For the menu.
#: main.c:1
msgctxt "menu"
msgid "twelve"
msgstr ""

msgid "one"
msgstr "schon "
"übersetzt"

#, c-format
msgid "\nseven %s\n  nine %d\n"
msgstr ""

#, c-format
msgid "two"
msgid_plural "%d hundred"
msgstr[0] ""
msgstr[1] ""

#~ msgid "old"
#~ msgstr ""
"""
INLINE = {
    "1.2": '<file source-language="en" original="f"><body><trans-unit id="1"><source>{}</source>'
    '<note>n</note></trans-unit><trans-unit id="2" translate="no"><source>six</source>'
    "</trans-unit></body></file>",
    "2.0": '<file id="f"><unit id="1"><segment><source>{}</source></segment></unit>'
    '<unit id="2" translate="no"><segment><source>six</source></segment></unit></file>',
}


def spans(text):
    return sorted(span.text for span in ALL.spans(text))


@pytest.fixture(scope="module")
def marked(corpus, tmp_path_factory):
    """The corpus as catalogues with markup, and prepared as `data`."""
    folder = tmp_path_factory.mktemp("marked")
    for split in ("train", "valid", "test"):
        pairs = zip(*(lines_of(corpus / f"{split}.{side}") for side in ("en", "de")), strict=True)
        entries = (
            'msgid "<b>{0}</b> ``f{2}`` #x"\nmsgstr "``f{2}`` <b>{1}</b> #x"\n\n'.format(*pair, k)
            for k, pair in enumerate(pairs)
        )
        (folder / f"{split}.po").write_text("".join(entries), "utf-8")
    splits = " ".join(f"--{split} {folder / split}.po" for split in ("train", "valid", "test"))
    flags = r"--protect all --protect-pattern '#\w+' --matches --vocab-size 450"
    levt(f"prepare -s en -t de {splits} {flags} --out {folder / 'data'}")
    return folder


@pytest.fixture(scope="module")
def editor(marked):
    flags = "--first-pass ctc --learn-matches --learn-terms --max-update 6 --eval-bleu"
    return train(marked / "data", marked / "editor", flags)


def test_every_route_restores_the_spans(marked, editor, tmp_path):
    data, source = marked / "data", "<i>seven</i> :func:`x` #tag"
    levt(f"export {editor} --data {data} --out {tmp_path / 'model'}")
    outputs = [
        levt(f"translate {tmp_path / 'model'}", source.encode()).removesuffix("\n"),
        json.loads(levt(f"explain {tmp_path / 'model'} --json", source.encode()))["text"],
        fairseq_levt.load(editor, data).translate([source])[0].text,
        *texts(interactive(data, source, path=editor)),
    ]
    assert spans(outputs[0]) == spans(source)
    assert len({" ".join(output.split()) for output in outputs}) == 1


@pytest.mark.parametrize("kind", ["ours", "fairseq's"])
def test_fairseqs_commands_print_and_score_the_real_text(kind, marked, editor, tmp_path):
    data = marked / "data"
    path = editor if kind == "ours" else train(data, tmp_path, model=TEACHER_FLAGS)
    output = generate(data, "--max-len-b 20", path)
    for number, (source, reference, text) in enumerate(
        zip(rows(output, "S"), rows(output, "T"), texts(output), strict=True)
    ):
        assert reference[0].startswith(f"``f{number}`` <b>")
        assert spans(text) == spans(source[0]) == spans(reference[0])
    (text,) = texts(interactive(data, "two %s", "--max-len-b 20", path))
    assert spans(text) == ["%s"]


def test_every_route_takes_a_memory(marked, editor):
    data, memory = marked / "data", marked / "train.po"
    entry = pypo.pofile.parsefile(str(memory)).units[3]
    match = {"source": entry.source, "target": entry.target, "similarity": 1.0}
    flags = f"{editor} --data {data} --memory {memory} --json"
    for command in ("translate", "explain"):
        result = json.loads(levt(f"{command} {flags}", entry.source.encode()))
        assert (result["text"], result["match"]) == (entry.target, match)
    output = interactive(data, entry.source, f"--memory {memory}", editor)
    assert (texts(output), json.loads(rows(output, "M")[0][0])) == ([entry.target], match)
    (result,) = fairseq_levt.load(editor, data, memory=memory).translate([entry.source])
    assert result.match == fairseq_levt.Match(**match)
    tuned = levt(f"tune {editor} --data {data} --memory {memory} --max-iterations 1")
    assert ": --edit-threshold" in tuned


def test_a_rare_subtype_takes_the_masks_of_one_that_the_model_has_learned(marked, editor):
    preprocessor = fairseq_levt.load(editor, marked / "data").preprocessor
    (sentence,) = prepare([Segment("``a`` %s")], preprocessor)
    assert sentence.masked.stand_ins == [mask_of("code", 0), mask_of("code", 1)]


def test_a_new_model_carries_a_safe_threshold(marked, editor, tmp_path):
    levt(f"export {editor} --data {marked / 'data'} --out {tmp_path / 'model'}")
    stored = json.loads((tmp_path / "model" / "config.json").read_text())
    assert stored["decoding"] == {"edit_threshold": 0.75}


def test_flags_that_lack_their_data(data, corpus, tmp_path):
    with pytest.raises(LevtError, match="prepare --matches"):
        train(data, tmp_path, "--learn-matches")
    with pytest.raises(LevtError, match="has no masks"):
        levt(
            f"prepare -s en -t de --test {corpus}/test --vocab-from {data} --protect tags "
            f"--out {tmp_path}/new"
        )
    with pytest.raises(LevtError, match="--match-threshold needs --memory"):
        levt(f"translate {EXPORTED}/model --match-threshold 0.7")


def fill(folder, name, text):
    (folder / name).write_text(text, "utf-8")
    levt(f"translate {EXPORTED}/model --input {folder / name} --output {folder}/new-{name}")
    return folder / f"new-{name}"


def test_a_po_file_is_filled_for_review(tmp_path):
    path = fill(tmp_path, "x.po", CATALOGUE)
    written = path.read_text("utf-8")
    _, menu, done, lines, plural, old = pypo.pofile.parsestring(written.encode()).units
    assert (menu.target, menu.getcontext()) == ("zwölf", "menu")
    assert [unit.isfuzzy() for unit in (menu, done, lines, plural)] == [True, False, True, True]
    for kept in (
        "# A translator's note.",
        "#. For the menu.\n#: main.c:1",
        'msgstr "schon "\n"ü',
    ):
        assert kept in written
    assert [spans(line) for line in lines.target.split("\n")] == [[], ["%s"], ["%d"], []]
    assert lines.target.split("\n")[2].startswith("  ")
    assert [spans(form) for form in plural.target.strings] == [[], ["%d"]]
    assert not old.target
    if shutil.which("msgfmt"):
        subprocess.run(
            ["msgfmt", "--check", "--use-fuzzy", "-o", tmp_path / "x.mo", path], check=True
        )


def test_a_refused_entry_stays_empty_and_is_counted(tmp_path):
    text = f'msgid "{"x " * 2000}"\nmsgstr ""\n\nmsgid "{"Twelve. " * 600}"\nmsgstr ""\n'
    with pytest.raises(LevtError, match=r"1 translated, 1 refused"):
        fill(tmp_path, "x.po", text)
    *_, refused, long = pypo.pofile.parsefile(str(tmp_path / "new-x.po")).units
    assert (refused.target, refused.isfuzzy()) == ("", False)
    assert len(long.target.split()) >= 600


@pytest.mark.parametrize(
    ("version", "inline", "mark"),
    [
        (
            "1.2",
            '<g id="1">seven</g> &lt; <ph id="2">&lt;br/&gt;</ph>',
            b"needs-review-translation",
        ),
        (
            "2.0",
            '<pc id="1">seven</pc> &lt; <ph id="2" dataRef="d"/>',
            b'subState="levt:needs-review"',
        ),
    ],
)
def test_an_xliff_file_keeps_its_inline_elements(version, inline, mark, tmp_path):
    namespace = f"urn:oasis:names:tc:xliff:document:{version}"
    text = (
        f'<xliff xmlns="{namespace}" version="{version}">{INLINE[version].format(inline)}</xliff>'
    )
    written = fill(tmp_path, "x.xlf", text).read_bytes()
    root = etree.fromstring(written)
    (target,) = root.iter(f"{{{namespace}}}target")
    source = target.getprevious()
    assert written.count(mark) == 1
    assert sorted((e.tag, e.items()) for e in target.iterdescendants()) == sorted(
        (e.tag, e.items()) for e in source.iterdescendants()
    )
    assert "sieben" in "".join(target.itertext())
    assert target.find(".//{*}ph").text == source.find("{*}ph").text
