import openpyxl
import pytest

from fairseq_levt import LevtError
from fairseq_levt.files.glossary import Glossary
from fairseq_levt.files.glossary_files import read_entries
from fairseq_levt.text.phrases import Words

EN_DE = ("en", "de")
SENTENCE = "Dog, English source, en and a hot dog for the dog."
TERMS = ["Hund", "Würstchen, heiß", "Hund"]


def terms(glossary, sentence=SENTENCE):
    return [found.forms[0] for found in glossary.find(sentence)]


def saved_as(folder, text, name="glossary"):
    (folder / name).write_bytes(text.encode())
    return Glossary(folder / name, EN_DE)


@pytest.mark.parametrize(
    "saved",
    [
        "dog\tHund\nhot dog\tWürstchen, heiß\n",
        'dog,Hund\nhot dog,"Würstchen, heiß"',
        "\ufeffdog;Hund\r\n;\r\n\r\nhot dog;Würstchen, heiß\r\n",
        '"source", "target"\n"dog", "Hund"\n"hot  dog", "Wu\u0308rstchen, heiß"  \n',
        "EN\tDE\t\ndog\tHund\t\nhot\xa0dog\tWürstchen, heiß\t\ndog\tHund\n",
        "English;German\ndog;Hund\nhot dog;Würstchen, heiß\n",
        *(
            f"{header}\nHund;dog\nWürstchen, heiß;hot dog\n"
            for header in ["de;en", "Target;Source", "German;English", "de-DE;en-US"]
        ),
        "Deutsch;Englisch\nHund;dog\nWürstchen, heiß;hot dog\n",
        "sep=;\r\nPets, food, and so on;\r\ndog;Hund\r\nhot dog;Würstchen, heiß\r\n",
        'dog,Hund,"a note\nof two lines"\nhot dog,"Würstchen, heiß"\n',
        "Terms\nID\tFrench\tGerman (Germany)\tEnglish\tNote\n1\tchien\tHund\tdog\tnoun\n"
        "2\t\tWürstchen, heiß\thot dog\n3\tsource\t\tsource\n",
    ],
)
def test_glossaries_as_people_save_them(saved, tmp_path):
    assert terms(saved_as(tmp_path, saved)) == TERMS


@pytest.mark.parametrize(
    "saved",
    [
        "en,de,status\ndog,Köter,forbidden\ndog,Hund,approved\ndog,Töle,Do not use\n",
        'source,target,flags\ndog,Köter,"read-only, forbidden"\ndog,Hund,\n',
        "en;de;Deprecated;Approved\ndog;Köter;x;yes\ndog;Hund;;yes\ndog;Töle;;no\n",
        'en\tde\ten-GB\ndog\t#N/A\n#REF!\tTöle\n"dog"\tHund\tobsolete\n',
        "dog,Köter,status=forbidden\ndog,Hund,not obsolete\n",
    ],
)
def test_forbidden_terms_and_errors_are_left_out(saved, tmp_path):
    (tmp_path / "terms").write_text(saved, "utf-8")
    assert read_entries(tmp_path / "terms", EN_DE) == {"dog": ["Hund"]}


def test_phrases_with_the_same_first_word_are_not_all_tried(monkeypatch):
    glossary, tried = Glossary({f"the w{k}": "x" for k in range(200)}, EN_DE), []
    monkeypatch.setattr(Words, "holds", lambda _, phrase, *__: tried.append(phrase.words) or True)
    assert len(glossary.find("the w7 of the dog")) == 1 and tried == [["the", "w7"]]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], ["Our terms"], ["de", "en"], ["Hund", "dog"], ["Würstchen, heiß", "hot dog"]]:
        book.active.append([None, *row] if row else [])
    book.save(tmp_path / "terms.xlsx")
    assert terms(Glossary(tmp_path / "terms.xlsx", EN_DE)) == TERMS


@pytest.mark.parametrize(
    "names",
    [("martif", "termEntry", "langSet", "tig"), ("tbx", "conceptEntry", "langSec", "termSec")],
)
def test_a_term_base(names, tmp_path):
    root, entry, language, section = names

    def term(text, status=""):
        return f"<{section}><term>{text}</term><termNote>{status}</termNote></{section}>"

    german = term("Köter", "deprecatedTerm") + term("Rüde") + term("Hund", "preferredTerm")
    sides = f'<{language} xml:lang="de-DE">{german}</{language}>'
    sides += f'<{language} xml:lang="en">{term("dog")}</{language}>'
    text = f'<{root} xmlns="urn:x"><text><body><{entry}>{sides}</{entry}></body></text></{root}>'
    assert saved_as(tmp_path, text, "terms.tbx").find("a dog")[0].forms == ("Hund", "Rüde")


def test_several_forms_and_words_that_stay(tmp_path):
    saved = "en,de,DNT\ndog,Hund | Rüde\ndog,Köter\nAcme,do not translate\npython,,yes\n"
    found = saved_as(tmp_path, saved).find("ACME's dog knows Python")
    assert [each.forms for each in found] == [("ACME",), ("Hund", "Rüde", "Köter"), ("Python",)]


@pytest.mark.parametrize(
    ("name", "saved", "message"),
    [
        ("g", "dog\tHund\ncat\n", "line 2 is not one source and one target phrase: 'cat'"),
        ("g", 'dog,Hund\ncat,"Katze\n', "line 2 is not one source"),
        ("g", "dog\tHund\n\tKatze\n", "line 2 is not one source"),
        ("g", "source,target\n\n", "has no entries"),
        ("g", "dog,Hund\rcat,Katze\r", "ends its lines with CR alone"),
        ("g", "English,French\ndog,chien\n", "line 1 names the languages en, fr"),
        ("g.xlsx", "dog,Hund\n", "is not a workbook"),
        ("g.xls", "dog,Hund\n", "save it as .xlsx"),
        ("g.tbx", "<tbx>\n<a></tbx>", "line 2 is not well-formed XML"),
    ],
)
def test_a_doubtful_glossary_is_refused(name, saved, message, tmp_path):
    with pytest.raises(LevtError, match=message):
        saved_as(tmp_path, saved, name)


@pytest.mark.parametrize(
    ("phrase", "sentence", "matches", "matches_strictly"),
    [
        ("list", "See https://x.org/list/a", False, False),
        ("list", "See :class:`list` and <a href='list'>", False, False),
        ("can", "can't", False, False),
        ("5", "3.5 or 5,000", False, False),
        ("C", "C++ and C#", False, False),
        ("कम", "नीली कमीज़", False, False),
        ("US", "tell us", False, False),
        ("organ", "an organisation", False, False),
        ("T-shirt", "a T - shirt", False, False),
        ("string", "two strings", True, False),
        ("string", "A STRING", True, False),
        ("string", "String theory", True, True),
        ("C++", "in C++.", True, True),
        ("man's hat", "a man\u2019s hat", True, True),
        ("man", "a man's hat", True, True),
        ("แมว", "ฉันรักแมวมาก", True, True),
        ("東京", "私は東京に", True, True),
        ("Škoda", "a S\u030ckoda", True, True),
    ],
)
def test_what_matches(phrase, sentence, matches, matches_strictly):
    for strict, expected in ((False, matches), (True, matches_strictly)):
        assert bool(Glossary({phrase: "x"}, EN_DE, strict=strict).find(sentence)) == expected


def test_the_longest_phrase_wins_and_then_the_closest():
    entries = {"a b": "short", "b c d": "long", "glass": "Glas", "glasses": "Brille"}
    assert terms(Glossary(entries, EN_DE), "a b c d glasses glass") == ["long", "Brille", "Glas"]


@pytest.mark.parametrize("entries", [{"dog": ""}, {"": "Hund"}, {"dog": 3}, {4: "vier"}])
def test_a_bad_mapping(entries):
    with pytest.raises(LevtError, match="The glossary maps"):
        Glossary(entries, EN_DE)


def test_a_workbook_with_a_cover_sheet_and_ids(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Our terms"], ["Owner", "Sales"], ["Version", "3"], ["Status", "final"]):
        book.active.append(row)
    sheet = book.create_sheet()
    for row in (["ID", "Term (EN)", "Term (DE)"], [1, "dog", "Hund"]):
        sheet.append(row)
    book.save(tmp_path / "terms.xlsx")
    assert read_entries(tmp_path / "terms.xlsx", EN_DE) == {"dog": ["Hund"]}
    with pytest.raises(LevtError, match="holds numbers or IDs"):
        read_entries(saved_as(tmp_path, "T1,dog,Hund\nT2,cat,Katze\n"), EN_DE)


def test_a_deprecated_term_in_a_group_of_notes_is_left_out(tmp_path):
    note = "<termNoteGrp><termNote>deprecatedTerm-admn-sts</termNote></termNoteGrp>"
    text = (
        '<martif><termEntry><langSet xml:lang="en"><tig><term>dog</term></tig></langSet>'
        f'<langSet xml:lang="de"><ntig><termGrp><term>Köter</term>{note}</termGrp></ntig>'
        "<tig><term>Hund</term></tig></langSet></termEntry></martif>"
    )
    (tmp_path / "a.tbx").write_text(text, "utf-8")
    assert read_entries(tmp_path / "a.tbx", EN_DE) == {"dog": ["Hund"]}
