"""`--update` on documents and catalogues: it follows the source, and loses no person's text."""

import itertools
import os
import random
import re
import shutil
import subprocess

import pytest
from translate.storage import xliff

from tests.projects import editor, read, run, snapshot, updated, write
from tests.scripted_models import word_for_word

A, B, C = "A dog runs in the snow.", "The man sings today.", "Two children play now."
DE_A, DE_B, DE_C = map(word_for_word, (A, B, C))
NEW_B = "The girl sings today."
DE_NEW_B, D = word_for_word(NEW_B), "Save one file for it."
DE_D, NOTE = word_for_word(D), "Anmerkung zur Übersetzung."
UPDATE = "--input en.md --output de.md --update"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page(*blocks):
    return "\n\n".join(blocks) + "\n"


def code(*lines):
    return "\n".join(["```", *lines, "```"])


# The old source, what a person made of its translation, the new source, and the result.
CASES = {
    "kept": ([A, B], [f"{DE_A} KORR", DE_B], [A, B, C], [f"{DE_A} KORR", DE_B, DE_C]),
    "edited": ([A, B], [DE_A, f"{DE_B} KORR"], [A, NEW_B], [DE_A, f"{DE_NEW_B} KORR"]),
    "removed": ([A, B, C], [DE_A, f"{DE_B} KORR", DE_C], [A, C], [DE_A, DE_C]),
    "first removed": ([A, B], [DE_A, DE_B, NOTE], [B], [DE_B, NOTE]),
    "moved": ([A, B, C], [f"{DE_A} KORR", DE_B, DE_C], [B, C, A], [DE_B, DE_C, f"{DE_A} KORR"]),
    "moved and edited": (
        [B, A, C],
        [f"{DE_B} KORR", DE_A, DE_C],
        [A, C, NEW_B],
        [DE_A, DE_C, f"{DE_NEW_B} KORR"],
    ),
    "rewritten": ([A, B], [DE_A, NOTE], [C, A, B], [DE_C, DE_A, NOTE]),
    "rewrapped": ([A], [f"{DE_A}\nKORR"], [A.replace(" ", "\n", 1)], [f"{DE_A}\nKORR"]),
    "made a heading": ([A, B], [f"{DE_A}\nKORR", DE_B], [f"- {A}", B], [f"- {DE_A} KORR", DE_B]),
    "twice the same": ([A, B, A], [DE_A, DE_B, NOTE], [A, C, B, A], [DE_A, DE_C, DE_B, NOTE]),
    "a person moved it": ([A, B, C], [DE_B, DE_A, DE_C], [A, NEW_B, C], [DE_NEW_B, DE_A, DE_C]),
    "a person deleted it": ([A, B], [DE_A], [A, B, C], [DE_A, DE_C]),
    "a person deleted what changed": ([A, B], [DE_A], [A, NEW_B], [DE_A, DE_NEW_B]),
    "a person added": ([A, B], [DE_A, NOTE, DE_B], [A, C], [DE_A, NOTE, DE_C]),
    "both added": ([A], [DE_A, f"{DE_C} KORR", code("x")], [A, C, code("x"), B], None),
    "a split moves whole": (
        [f"{A} {B}", C, D],
        [DE_A, DE_B, DE_C, DE_D],
        [C, D, f"{A} {B}"],
        [DE_C, DE_D, DE_A, DE_B],
    ),
    "a join stays": ([A, B], [f"{DE_A} {DE_B}"], [C, A, B], [DE_C, f"{DE_A} {DE_B}"]),
    "the source joined": (
        [A, B],
        [f"{DE_A} KORR1", f"{DE_B} KORR2"],
        [f"{A} {B}"],
        [f"{DE_A} {DE_B} KORR1 KORR2"],
    ),
    "code follows the source": (
        [A, code("# a comment", "x = 1", "y = 2")],
        [DE_A, code("# ein Kommentar", "x = 1", "y = 2")],
        [A, code("# a comment", "x = 1", "y = 3", "z = 4")],
        [DE_A, code("# ein Kommentar", "x = 1", "y = 3", "z = 4")],
    ),
    "one line changed by both": (
        [A, code("x = 1  # a comment")],
        [DE_A, code("x = 1  # ein Kommentar")],
        [A, code("x = 2  # a comment")],
        [DE_A, code("x = 2  # ein Kommentar")],
    ),
    "a row comes before a note": (
        ["| dog |\n|---|\n| man |"],
        ["| Hund |\n|---|\n| Mann |", NOTE],
        ["| dog |\n|---|\n| man |\n| girl |"],
        ["| Hund |\n|---|\n| Mann |\n| Mädchen |", NOTE],
    ),
    "a heading's anchor": (
        ["# The black dog", A],
        ['# Der schwarzer Hund KORR<a id="the-black-dog"></a>', DE_A, NOTE],
        ["# The black dogs", A],
        ['# Der schwarzer Hunde KORR<a id="the-black-dogs"></a>', DE_A, NOTE],
    ),
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("case", CASES)
def test_a_page_follows_its_source(case, ending):
    old, present, new, expected = CASES[case]
    expected = expected or [*present, DE_B]
    result, _ = updated(".md", page(*old), page(*present).replace("\n", ending), page(*new))
    assert result == page(*expected).replace("\n", ending)


def test_only_what_changed_reaches_the_model():
    _, outcome = updated(".md", page(A, B), page(DE_A, f"{DE_B} KORR"), page(A, NEW_B, D))
    edited, new = outcome.segments
    assert (edited.source, *edited.previous[:2]) == (NEW_B, B, f"{DE_B} KORR")
    assert (new.source, new.previous) == (D, None)


def test_a_new_passage_has_a_persons_like_one_as_its_match():
    result, _ = updated(".md", page(B), page(f"{DE_B} KORR"), page(B, A, NEW_B))
    assert result == page(f"{DE_B} KORR", DE_A, f"{DE_NEW_B} KORR")


@pytest.mark.parametrize(
    ("old", "present", "new"),
    [
        ([f"{A} {B}"], [DE_A, DE_B], [f"{A} {NEW_B}"]),
        ([A, B], [f"{DE_A} {DE_B}"], [A, NEW_B]),
        ([A, B], [f"{DE_A} {DE_B}"], [B]),
    ],
)
def test_a_changed_split_or_join_is_left_until_a_person_sees_to_it(old, present, new):
    result, outcome = updated(".md", page(*old), page(*present), page(*new))
    assert result == page(*present)
    assert "bring it up to date" in outcome.printed
    check = "--input en.md --output out/a.md --check"
    assert run(check).status == 1
    write("out/a.md", result.replace("Mann", "Mädchen"))
    assert run(check).status == 0


def test_a_line_that_both_changed_alike_stays_the_persons_and_is_reported():
    old, new = (page(A, code(f"x = 1  # {text} comment")) for text in ("a", "the"))
    present = page(DE_A, code("x = 1  # ein Kommentar"))
    result, outcome = updated(".md", old, present, new)
    assert result == present
    assert "# the comment" in outcome.printed


def test_a_page_on_one_line_and_text_inside_a_tag():
    old = f'<html lang="en"><p>{A}</p><p>The man <img alt="a hat"> sings today.</p></html>'
    new = old.replace("man", "girl").replace("</html>", f"<p>{C}</p></html>")

    def change(text):
        return text.replace("ein Hut", "ein Hut KORR").replace("</p>", f"</p><p>{NOTE}</p>", 1)

    assert updated(".html", old, change, new)[0] == (
        f'<html lang="de"><p>{DE_A}</p><p>{NOTE}</p>'
        f'<p>Der Mädchen <img alt="ein Hut KORR"> singt heute. KORR</p><p>{DE_C}</p></html>'
    )


def test_subtitles_follow_their_new_times():
    cues = "1\n00:00:0{},000 --> 00:00:04,000\n{}\n\n2\n00:00:05,000 --> 00:00:06,000\n{}\n".format
    result, _ = updated(".srt", cues(1, A, B), cues(1, NOTE, DE_B), cues(2, A, NEW_B))
    assert result == cues(2, NOTE, DE_NEW_B)


def test_a_translation_without_a_record_is_adopted():
    write("en.md", page("# The dog", A, code("x"), B, C, D, "The girl reads a manual."))
    own = ["# Vom Hund", "Im Schnee rennt ein Hund KORR", code("y"), f"{DE_B} {DE_C}"]
    write("de.md", page(*own, "The girl reads a manual."))
    assert run(UPDATE).status == 0
    rest = [DE_D, "Der Mädchen liest ein Handbuch."]
    assert read("de.md") == page(*own, *rest)
    write("en.md", read("en.md").replace("# The dog\n\nA dog", "A man"))
    assert run(UPDATE).status == 0
    assert read("de.md") == page("Ein Mann rennt im der Schnee. KORR", *own[2:], *rest)


def test_a_freely_translated_heading_is_adopted_by_its_place():
    write("en.md", page(A, "# Play", f"{C} {B}"))
    write("de.md", own := page(DE_A, "# Zwei Kinder", f"{DE_C} {DE_B}"))
    assert (run(UPDATE).status, read("de.md")) == (0, own)


def test_a_persons_text_comes_back_with_its_source_or_after_the_output_is_deleted():
    updated(".md", page(A, B), page(f"{DE_A} KORR1", f"{DE_B} KORR2"), page(A))
    write("en.md", page(A, B))
    os.remove("out/a.md")
    run("--input en.md --output out/a.md --update")
    assert read("out/a.md") == page(f"{DE_A} KORR1", f"{DE_B} KORR2")


def test_a_refused_passage_is_tried_again():
    write("en.md", page(A, B))
    refusing = editor(function=lambda text: "" if "man" in text else word_for_word(text))
    assert run(UPDATE, refusing).status == 1
    assert read("de.md") == page(DE_A, B)
    assert [segment.source for segment in run(UPDATE).segments] == [B]
    assert read("de.md") == page(DE_A, DE_B)


def test_the_record_is_xliff_that_says_where_each_text_came_from():
    updated(
        ".md", page(A, B, "A *man*\f."), lambda t: t.replace(".", " KORR", 2), page(A, NEW_B, D)
    )
    units = xliff.xlifffile.parsefile("out/.levt/a.md.xlf").units
    states = [unit.xmlelement.find("{*}target").get("state") for unit in units]
    assert [unit.source for unit in units] == [B, A, NEW_B, D]
    assert states == ["translated"] * 2 + ["needs-review-adaptation", "needs-review-translation"]


def test_a_correction_made_in_the_record_is_kept_there_and_reported():
    write("en.md", page(A))
    run(UPDATE)
    write(".levt/de.md.xlf", read(".levt/de.md.xlf").replace(DE_A, NOTE))
    write("en.md", page(A, B))
    assert "changed in the record" in run(UPDATE).printed
    assert NOTE in read(".levt/de.md.xlf")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("renames", range(3))
def test_a_run_killed_at_any_step_is_completed_by_the_next(renames, monkeypatch):
    write("en.md", page(A, B))
    run(UPDATE)
    write("de.md", page(DE_A, f"{DE_B} KORR1"))
    write("en.md", page(A, NEW_B, D))
    replace, done = os.replace, []

    def killing(*paths):
        if len(done) == renames:
            raise Killed
        done.append(replace(*paths))

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("pathlib.Path.replace", killing)
        run(UPDATE)
    write("de.md", read("de.md").replace(DE_A, f"{DE_A} KORR2"))
    before = snapshot()
    assert run(UPDATE.replace("update", "check")).status == (renames < 2)
    assert snapshot() == before
    assert len(run(UPDATE).segments) == (2 if renames < 2 else 0)
    assert read("de.md") == page(f"{DE_A} KORR2", f"{DE_NEW_B} KORR1", DE_D)
    assert os.listdir(".levt") == ["de.md.xlf"]


def test_a_correction_saved_during_the_run_is_not_overwritten():
    write("en.md", page(A))
    run(UPDATE)
    write("en.md", page(A, B))
    outcome = run(UPDATE, editor(function=lambda text: write("de.md", NOTE) or text))
    assert (outcome.status, read("de.md")) == (1, NOTE)


@pytest.mark.parametrize("seed", range(15))
def test_no_history_loses_what_a_person_wrote(seed):
    """Each passage has its own number. A mark may go only when its passage leaves the source."""
    chance, numbers = random.Random(seed), iter(range(100, 999))

    def passage():
        names = ("".join(chance.sample("bcdfghklmaeiou", 6)) for _ in range(8))
        nouns = chance.sample(["dog", "man", "girl", "snow"], 2)
        sentences = (" ".join(["A", noun, *itertools.islice(names, 4)]) for noun in nouns)
        return "{}{} n{n}. {} m{n}.".format(
            chance.choice(["", "", "- ", "> "]), *sentences, n=next(numbers)
        )

    source, marks = [passage() for _ in range(6)], {}
    write("en.md", page(*source))
    for _ in range(4):
        assert run(UPDATE).status == 0
        result, record = read("de.md"), read(".levt/de.md.xlf")
        assert not re.search(r"\b(dog|man|girl|snow)\b|\ufdd0", result)
        for number in re.findall(r"n\d{3}", read("en.md")):
            assert number in result
        for mark, number in marks.items():
            assert mark in (result if number in read("en.md") else result + record)
        blocks = result.rstrip().split("\n\n")
        for action in chance.choices(["correct", "split", "join", "add", "move"], k=2):
            at, mark = chance.randrange(len(blocks)), f"KORR{next(numbers)}"
            if action == "correct":
                blocks[at] += f" {mark}"
                marks[mark] = "".join(re.findall(r"[nm](\d{3})", blocks[at])[-1:])
            elif action == "add":
                blocks.insert(at, f"{NOTE} {mark}")
                marks[mark] = ""
            elif action == "split":
                blocks[at] = blocks[at].replace(". ", ".\n\n", 1)
            elif action == "join" and blocks[at + 1 :]:
                blocks[at] += " " + blocks.pop(at + 1).lstrip("-> ")
                for number in re.findall(r"[nm](\d{3})", blocks[at])[:1]:
                    marks |= {m: marks[m] or number for m in re.findall(r"KORR\d+", blocks[at])}
            else:
                blocks.append(blocks.pop(at))
        write("de.md", page(*blocks))
        for action in chance.choices(["change", "add", "remove", "move"], k=2):
            at = chance.randrange(len(source))
            if action == "change":
                source[at] = source[at].replace(" m", " today m", 1)
            elif action == "add":
                source.insert(at, passage())
            elif action == "move":
                source.insert(0, source.pop(at))
            elif len(source) > 3:
                del source[at]
        write("en.md", page(*source))


HEADER = 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n"Language: {}\\n"\n'


def po(*entries, language="de"):
    texts = (f'{notes}msgid "{source}"\nmsgstr "{text}"\n' for notes, source, text in entries)
    return "\n".join([HEADER.format(language), *texts])


def test_a_fuzzy_entry_is_edited_from_its_previous_source():
    write("a.po", po(("", A, NOTE), (f'#, fuzzy\n#| msgid "{B}"\n', NEW_B, f"{DE_B} KORR")))
    (segment,) = run("--input a.po --output a.po --overwrite").segments
    assert segment.previous[:2] == (B, f"{DE_B} KORR")
    notes = f'# levt: edited from "{DE_B} KORR", for "{B}"\n#, fuzzy\n'
    assert read("a.po") == po(("", A, NOTE), (notes, NEW_B, f"{DE_NEW_B} KORR"))
    assert not run("--input a.po --output a.po --update").segments


def test_a_template_is_merged_into_its_translation():
    old = po(("#: a.c:1\n", A, ""), ("", B, ""), ("", C, ""), language="")
    new = po(("", D, ""), ("#: a.c:2\n", A, ""), ("", NEW_B, ""), language="")
    own = [("# mine\n#: a.c:1\n", A, NOTE), ("", B, f"{DE_B} KORR"), ("", C, "Weg")]
    result, _ = updated(".po", old, po(*own).replace("\n", "\r\n"), new)
    edited = f'# levt: edited from "{DE_B} KORR", for "{B}"\n#, fuzzy\n'
    expected = po(
        ("# levt: machine translation\n#, fuzzy\n", D, DE_D),
        ("# mine\n#: a.c:2\n", A, NOTE),
        (edited, NEW_B, f"{DE_NEW_B} KORR"),
    )
    assert result == f'{expected}\n#~ msgid "{C}"\n#~ msgstr "Weg"\n'.replace("\n", "\r\n")
    write("en.po", old)
    run("--input en.po --output out/a.po --update")
    assert 'msgstr "Weg"' in read("out/a.po").replace("#~ msgstr", "")
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "-o", "a.mo", "out/a.po"], check=True)


def test_xliff_is_merged_by_the_ids_of_its_units():
    def catalogue(**units):
        rows = (
            f'\n <trans-unit id="{k}"><source>{v}</source></trans-unit>' for k, v in units.items()
        )
        return f'<xliff version="1.2"><file><body>{"".join(rows)}\n</body></file></xliff>'

    def change(text):
        return text.replace(".</target>", ". KORR</target><!-- mine -->")

    result, _ = updated(".xlf", catalogue(a=A, b=B, c=C), change, catalogue(d=D, a=A, b=NEW_B))
    assert re.findall(r"<target[^>]*>(.*?)<", result) == [DE_D, f"{DE_A} KORR", f"{DE_NEW_B} KORR"]
    assert "<!-- mine -->" in result
    assert f"{DE_C} KORR" in read("out/.levt/a.xlf.xlf")
