import random

import pytest
from rapidfuzz.distance import Levenshtein

from fairseq_levt import LevtError
from fairseq_levt.files import bilingual
from fairseq_levt.files.memory import Match, Memory
from fairseq_levt.text.markup.placeables import swap_placeables
from fairseq_levt.text.markup.spans import KINDS, Protection
from tests.text_models import text_model, translated

EN_DE = ("en", "de")
PAIRS = [("Open the file.", "Öffne die Datei."), ("Save <g1>all</g1> now", "<g1>Alle</g1> sichern")]
MARKED = [
    [side.replace("<g1>", '<g id="1">').replace("</g1>", "</g>") for side in p] for p in PAIRS
]
FILES = {
    "m.tsv": "de\ten\n" + "".join(f"{target}\t{source}\n" for source, target in PAIRS),
    "m.po": "".join(f'msgid "{source}"\nmsgstr "{target}"\n\n' for source, target in PAIRS)
    + '#, fuzzy\nmsgid "a"\nmsgstr "b"\n\nmsgid "c"\nmsgstr ""\n\n#~ msgid "d"\n#~ msgstr "e"\n',
    "m.tmx": '<!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx><header srclang="en"/><body>'
    + "".join(
        f'<tu><tuv xml:lang="DE-de"><seg>{target}</seg></tuv><tuv lang="fr"><seg>x</seg></tuv>'
        f'<tuv xml:lang="en"><seg>{source}</seg></tuv></tu>'
        for source, target in MARKED
    )
    + "</body></tmx>",
    "m.xlf": '<xliff version="1.2"><file source-language="en" target-language="de"><body>'
    + "".join(
        f"<trans-unit><source>{s}</source><target>{t}</target></trans-unit>" for s, t in MARKED
    )
    + '<trans-unit><source>a</source><target state="needs-review-translation">b</target>'
    + "</trans-unit></body></file></xliff>",
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_levt.files.memory.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def read(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Memory.read([folder / name], EN_DE, Protection())


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_its_finished_pairs(name, tmp_path):
    memory = read(tmp_path, name, FILES[name])
    without_codes = [("Save all now", "Alle sichern")] * name.endswith((".tmx", ".xlf"))
    assert list(map(memory.pair, range(len(memory)))) == without_codes + PAIRS


@pytest.mark.parametrize(
    "text",
    [
        'English\tNote\tGerman\n"Go," he said\ta note\tGeh, sagte er\nStop\t\t\n',
        'Our memory;;\nde-DE;Source;Fuzzy\nGeh, sagte er;"""Go,"" he said";no\nHalt;Stop;yes\n',
        '"Go," he said\tGeh, sagte er\ta note\nStop\t#N/A\nWait\t\n',
    ],
)
def test_a_table_is_read_as_a_glossarys_is(text, tmp_path):
    memory = read(tmp_path, "m.tsv", text)
    assert list(map(memory.pair, range(len(memory)))) == [('"Go," he said', "Geh, sagte er")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.po", 'msgid "a"\nmsgstr "b\n', "end-of-line within string on line 2"),
        ("m.po", b'msgid "a"\nmsgstr "\xe9"\n', "line 2 is not UTF-8"),
        ("m.po", 'msgid ""\nmsgstr "Language: fr\\n"\n', "is in fr, but en to de is wanted"),
        ("m.po", 'msgid "a"\nmsgstr ""\n', "holds no finished translation"),
        ("m.tmx", "<tmx>\n<tu>\n</tmx>", "line 3 is not well-formed XML: Opening and ending tag"),
        ("m.tmx", "<html/>", "is not TMX"),
        ("m.tmx", FILES["m.tmx"].replace("DE-de", "it"), "is in en and fr and it"),
        ("m.xlf", FILES["m.xlf"].replace('"de"', '"it"'), "is in en and it"),
        ("m.tsv", "a\tb\nc\n", "line 2 is not one source and one target"),
        ("m.tsv", "en\tfr\ndog\tchien\n", "names the languages en, fr"),
        ("m.tsv", "en\tde\ndog Hund\n", "line 2 is not one source and one target"),
        ("m.tsv", "en\tNote\ndog\ta noun\n", "names the languages en"),
        ("m.tsv", "Source\tFrench\ndog\tchien\n", "names the languages fr"),
        ("m.tsv", "English\tNote\tOurs\ndog\ta\tHund\n", "names the languages en"),
    ],
)
def test_a_bad_file_gets_its_cause(name, text, message, tmp_path):
    with pytest.raises(LevtError, match=message):
        read(tmp_path, name, text)


@pytest.mark.parametrize("name", ["m.tmx", "m.xlf"])
def test_entities_are_never_expanded(name, tmp_path):
    (tmp_path / "other").write_text("private")
    body = FILES[name].replace('<!DOCTYPE tmx SYSTEM "tmx14.dtd">', "").replace("Open", "&x;")
    (tmp_path / name).write_text(f'<!DOCTYPE a [<!ENTITY x SYSTEM "{tmp_path}/other">]>{body}')
    with pytest.raises(LevtError, match="line 1 uses the entity &x;"):
        list(bilingual.read_pairs(tmp_path / name, EN_DE))


@pytest.mark.parametrize("threshold", [0.3, 0.6, 1.0])
def test_the_index_finds_what_a_full_scan_does(threshold):
    draw = random.Random(0)
    rows = [draw.choices("abcdefghij", range(10, 0, -1), k=draw.randint(1, 9)) for _ in range(1700)]
    memory = Memory.of(((" ".join(row), "x") for row in rows[200:]), Protection())
    for query in rows[:200]:
        best = max(Levenshtein.normalized_similarity(query, row) for row in rows[200:])
        match = memory.nearest(" ".join(query), threshold)
        assert (match and match.similarity) == (pytest.approx(best) if best >= threshold else None)


def test_the_cache_serves_until_the_file_changes(tmp_path, cache, monkeypatch):
    text = "".join(f"word{number} a\tWort{number}\n" for number in range(1000))
    read(tmp_path, "m.tsv", text)
    with monkeypatch.context() as patch:
        patch.setattr(Memory, "of", None)
        assert read(tmp_path, "m.tsv", text).exact("word7  a").target == "Wort7"
    assert read(tmp_path, "m.tsv", text + "word7 a\tneu\n").exact("word7 a").target == "neu"
    (stored,) = cache.rglob("*.npz")
    stored.write_bytes(stored.read_bytes()[:999])
    assert read(tmp_path, "m.tsv", text).exact("word7 a").target == "Wort7"


@pytest.mark.parametrize("learns_matches", [False, True])
def test_exact_swapped_close_and_no_matches(learns_matches, tmp_path):
    old = ("Call ``a`` on the big dog now.", "Rufe ``a`` 7 auf.")
    (tmp_path / "m.tsv").write_text("\t".join(old))
    model = text_model(masks=KINDS, learns_matches=learns_matches)

    def result(source, **settings):
        found = translated(model, source, resources={"memory": tmp_path / "m.tsv"}, **settings)
        return found.text, found.match

    assert result(old[0]) == (old[1], Match(*old, 1.0))
    assert result(old[0].replace("``a``", "``b``")) == ("Rufe ``b`` 7 auf.", Match(*old, 1.0))
    close = "Call ``b`` on the big cat now."
    assert result(close, edit_threshold=1.0) == ("Rufe ``b`` 7 auf.", Match(*old, 7 / 8))
    assert result(close)[0].count("``") == 2
    assert result("Something else")[1] is None


@pytest.mark.parametrize(
    ("old", "translation", "new", "expected"),
    [
        ("Add *a* to *b*.", "À *b*, ajoute *a*.", "Add *b* to *c*.", "À *c*, ajoute *b*."),
        ("Use ttk.Tree", "Voir ttk.Tree", "Use my_tree", "Voir my_tree"),
        ("Made by Ann Lee.", "De Ann Lee.", "Made by Bo Ek.", "De Bo Ek."),
        ("an exception here", "une exception ici", "an error here", "une exception ici"),
        ("Add *a*.", "Ajoute le premier.", "Add *b*.", "Ajoute le premier."),
    ],
)
def test_only_untranslated_names_are_swapped(old, translation, new, expected):
    assert swap_placeables(old, translation, new)[1] == expected


@pytest.mark.parametrize(
    ("table", "pair"),
    [
        ('"Say ""hi"""\tSag hallo\r\n', ('Say "hi"', "Sag hallo")),
        ('"two\nlines"\tzwei\n', ("two lines", "zwei")),
        ('"Hi," she said\t"Hallo"\n', ('"Hi," she said', '"Hallo"')),
        ("dog\tHund\ta note\n", ("dog", "Hund")),
        ("id\tde\ten\n1\tHund\tdog\n", ("dog", "Hund")),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(table, pair, tmp_path):
    assert read(tmp_path, "a.tsv", table).pair(0) == pair


def test_a_column_of_ids_needs_a_header(tmp_path):
    with pytest.raises(LevtError, match="start the table with a header"):
        read(tmp_path, "a.tsv", "1\tdog\tHund\n")
