"""`translate` on a folder, its report, and `--check`."""

import json
import os
from pathlib import Path

import pytest

from fairseq_levt import cli
from tests.projects import editor, read, run, snapshot, write

FOLDERS = "--input en --output de"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(folder):
    paths = (path.relative_to(folder) for path in snapshot(folder))
    return sorted(str(path) for path in paths if ".levt" not in path.parts)


def test_a_folder_is_mirrored_in_shared_batches_and_says_what_it_left():
    copied = {
        "img/a.png": b"\x89PNG",
        "a.zip": b"PK",
        "package.json": b'{"name": "dog", "main": "index.js", "description": "A dog"}',
        "pom.xml": b"<project>A dog</project>",
        "requirements.txt": b"dog\n",
        "ui/fr.json": b'{"a": "Un chien"}',
        "index.fr.md": b"Un chien\n",
    }
    sources = {
        "index.md": "See [dogs](sub/a.md#the-dog) ![](img/a.png)\n",
        "sub/a.md": "# The dog\n",
        "notes.txt": "a dog\r\n\r\n  a man",
        "ui/en.json": '{"a": "dog"}',
        "app.json": '{"a": "A dog"}',
        "app.pot": 'msgid "dog"\nmsgstr ""\n',
        ".env": "A dog",
    }
    for name, content in (copied | sources).items():
        write(f"en/{name}", content)
    translator, batches = editor(), []
    translate = translator.translate_segments
    translator.translate_segments = lambda own: batches.append(own) or translate(own)
    outcome = run(FOLDERS, translator)
    assert (outcome.status, len(batches)) == (0, 1)
    assert files("de") == sorted({*copied, *sources, "app.po"} - {"app.pot", ".env"})
    assert all(Path("de", name).read_bytes() == content for name, content in copied.items())
    assert all(f"en/{name}" in outcome.printed for name in [*copied, ".env"])
    assert read("de/index.md") == "Siehe [Hunde](sub/a.md#the-dog) ![](img/a.png)\n"
    assert read("de/sub/a.md") == '# Der Hund<a id="the-dog"></a>\n'
    assert read("de/notes.txt") == "ein Hund\r\n\r\n  ein Mann"
    assert read("de/ui/en.json") + read("de/app.json") == '{"a": "Hund"}{"a": "Ein Hund"}'


def test_a_bad_or_existing_file_does_not_stop_the_rest():
    for name, content in {"a.md": b"\xff", "b.json": "{", "c.md": "dog", "d.md": "dog"}.items():
        write(f"en/{name}", content)
    write("de/c.md", "Mein")
    outcome = run(FOLDERS)
    assert outcome.status == 1
    assert all(name in outcome.printed for name in ("en/a.md", "en/b.json", "de/c.md"))
    assert (files("de"), read("de/c.md"), read("de/d.md")) == (["c.md", "d.md"], "Mein", "Hund")


@pytest.mark.parametrize("flag", ["--update", "--overwrite"])
def test_links_neither_read_nor_write_outside_the_folders(flag):
    for name in ("a.md", "b.png", "sub/c.md", "own/d.md", "e.md"):
        write(f"en/{name}", "dog")
    write("outside/kept.md", "man")
    os.makedirs("de/own")
    links = {"en/secret.md": "outside/kept.md", "en/far": "outside", "en/sub/up": "en"}
    links |= {"en/alias.md": "en/e.md", "en/dead.md": "en/none", "de/sub": "outside"}
    links |= {"de/a.md": "outside/kept.md", "de/b.png": "outside/new", "de/own/.levt": "outside"}
    for name, target in links.items():
        os.symlink(os.path.abspath(target), name)
    os.mkfifo("en/pipe.md")
    before = snapshot("outside")
    outcome = run(f"{FOLDERS} {flag}")
    assert (outcome.status, snapshot("outside")) == (1, before)
    assert outcome.printed.count("leads out of de") == 4
    assert read("de/alias.md") == read("de/e.md") == "Hund"
    assert "man" not in [segment.source for segment in outcome.segments]


def test_an_output_inside_the_input_is_not_translated_again():
    write("en/a.md", "dog")
    for _ in range(2):
        assert not run("--input en --output en/de --update").status
    assert files("en") == ["a.md", "de/a.md"]


def test_no_output_replaces_a_source():
    write("docs/en/en/a.md", "dog")
    write("docs/en/a.md", "man")
    write("docs/en/a.po", 'msgid "dog"\nmsgstr ""\n')
    assert "inside the input" in run("--input docs/en --output docs --overwrite").printed
    assert not run("--input docs/en --output docs/en --update").status
    assert (read("docs/en/a.md"), read("docs/en/en/a.md")) == ("man", "dog")
    assert 'msgstr "Hund"' in read("docs/en/a.po")


def test_check_writes_nothing_and_tells_when_an_update_is_needed():
    def check():
        before, outcome = snapshot(), run(f"{FOLDERS} --check")
        assert (snapshot(), outcome.segments) == (before, [])
        return outcome.status

    write("en/a.md", "A dog.\n\n    code\n")
    write("en/en.json", '{"a": "dog"}')
    write("en/a.png", "1")
    for name, old, new in [
        ("a.md", "", ""),
        ("a.md", "dog", "man"),
        ("a.md", "code", "other"),
        ("en.json", '"a"', '"b"'),
        ("a.png", "1", "2"),
    ]:
        write(f"en/{name}", read(f"en/{name}").replace(old, new))
        assert check() == 1
        assert not run(f"{FOLDERS} --update").status
        assert check() == 0
    before = snapshot()
    assert (run(f"{FOLDERS} --update").segments, snapshot()) == ([], before)
    write("de/a.md", read("de/a.md").replace("Mann", "Mann KORR"))
    assert check() == 0


def test_a_passage_keeps_its_correction_in_a_renamed_or_other_file():
    write("en/a.md", "A dog runs.\n\nThe man sings.\n")
    write("en/b.md", "Two children play.\n")
    run(f"{FOLDERS} --update")
    write("de/a.md", read("de/a.md").replace(".", ". KORR1"))
    write("de/b.md", read("de/b.md").replace(".", ". KORR2"))
    os.rename("en/b.md", "en/c.md")
    write("en/a.md", "A dog runs.\n")
    write("en/d.md", "The man sings.\n")
    assert "de/b.md is left, but its source is gone" in run(f"{FOLDERS} --update").printed
    assert read("de/c.md") == read("de/b.md") == "Zwei Kinder spielen. KORR2\n"
    assert read("de/d.md") == "Der Mann singt. KORR1\n"
    assert run(f"{FOLDERS} --check").status == 1


def test_a_file_that_another_command_wrote_is_no_orphan():
    write("en/a.md", "dog")
    write("en.json", '{"a": "dog"}')
    run(f"{FOLDERS} --update")
    run("--input en.json --output de/de.json --update")
    assert run(f"{FOLDERS} --check").status == 0


def test_a_copied_file_that_gains_messages_is_translated_and_stays_so():
    for source, expected in [
        ('{"a": "dog"}', '{"a": "dog"}'),
        ('{"a": "A dog"}', '{"a": "Ein Hund"}'),
        ('{"a": "man"}', '{"a": "Mann"}'),
    ]:
        write("en/app.json", source)
        assert (run(f"{FOLDERS} --update").status, read("de/app.json")) == (0, expected)


def test_a_copy_that_a_person_replaced_stays():
    write("en/a.png", "1")
    run(f"{FOLDERS} --update")
    write("de/a.png", "mine")
    write("en/a.png", "2")
    assert "a person replaced it" in run(f"{FOLDERS} --update").printed
    assert read("de/a.png") == "mine"


def test_a_report_lists_every_passage_with_the_least_confident_first():
    write("en/a.md", "A dog runs.\n\nThe man sings today.\n\nTwo children play.\n")
    run(f"{FOLDERS} --update")
    write("en/a.md", "A dog runs.\n\nThe girl sings today.\n")
    write("en/en.json", '{"sure": "snow", "unsure": "<script>hat</script>"}')
    translator, scores = editor(), iter([-0.5, -0.1, -0.9])
    translate = translator.translate_segments
    translator.translate_segments = lambda own: [
        type(each)(**vars(each) | {"score": next(scores)}) for each in translate(own)
    ]
    assert not run(f"{FOLDERS} --update --report r.json --report r.html", translator).status
    rows = json.loads(read("r.json"))["passages"]
    assert [(row["action"], row["place"]) for row in rows] == [
        ("translated", "unsure"),
        ("edited", "line 3"),
        ("translated", "sure"),
        ("removed", "line 5 of the output"),
        ("kept", "line 1"),
    ]
    edits = [(each["action"], each["text"]) for each in rows[1]["edits"]]
    assert edits[1:3] == [("delete", "Mann"), ("insert", "Mädchen")]
    assert "<del>man</del><ins>girl</ins>" in read("r.html")
    assert "<del>Mann</del><ins>Mädchen</ins>" in read("r.html")
    assert "<script" not in read("r.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--input en", "give a folder as --output"),
        ("--input en --output en/a.md", "give a folder as --output"),
        ("--input en --input en/a.md --output de", "the only --input"),
        (f"{FOLDERS} --json", "does not apply to a folder"),
        (f"{FOLDERS} --format html", "does not apply to a folder"),
        (f"{FOLDERS} --update --overwrite", "drop one of them"),
        (f"{FOLDERS} --check --report r.json", "writes nothing"),
        (f"{FOLDERS} --report r.txt", "must end in"),
        (f"{FOLDERS} --report en/r.json", "part of the input"),
        ("--input mine.json --output r.json --report r.json", "also an output"),
        (f"{FOLDERS} --report mine.json", "is not a report"),
        ("--input en/a.md --update", "ordinary files"),
        ("--input en/a.md --output en/a.md --update", "would replace the source"),
        ("--input mine.json --output a.yml", "the same ending"),
    ],
)
def test_flags_that_cannot_apply_are_refused(arguments, message):
    write("en/a.md", "dog")
    write("mine.json", "{}")
    before, outcome = snapshot(), run(arguments)
    assert (outcome.status, snapshot()) == (1, before)
    assert message in outcome.printed


def test_the_shipped_model_edits_a_persons_translation():
    arguments = "translate en-fr --input en.md --output fr.md --update --threads 1".split()
    write("en.md", "Read [the report](a.md) first. The vote is in **room 12**.\n")
    write("fr.md", "Commence par lire [le rapport](a.md). Le scrutin a lieu **salle 12**.\n")
    assert not cli.main(arguments)
    write("en.md", read("en.md").replace("12", "14").replace("a.md", "b.md"))
    assert not cli.main(arguments)
    assert read("fr.md") == (
        "Commence par lire [le rapport](b.md). Le scrutin a lieu **salle 14**.\n"
    )
