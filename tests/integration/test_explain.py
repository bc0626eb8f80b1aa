import dataclasses
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.translation.explanation import terminal
from fairseq_levt.translation.explanation.report import Report
from fairseq_levt.translation.explanation.steps import Span, Step
from tests.commands import EXPORTED, MODEL, STORED, levt
from tests.integration.test_interactive import SOURCE, TARGET

FAULTY = f"{SOURCE} ||| drei hundert sieben und vierzig\n"
BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.fixture
def explain(data):
    return lambda text, flags="": levt(f"explain {MODEL} --data {data} {flags}", text.encode())


def test_plain_marks(explain):
    assert explain(FAULTY).splitlines()[1:4] == [
        "draft   drei hundert sieben und vierzig",
        "step 1  drei hundert [-sieben-] {+zwei+}(100%) und vierzig",
        f"output  {TARGET}",
    ]
    assert explain("\ufeff" + FAULTY.replace("\n", " \r\n").replace(" ", "\u2003", 1)) == explain(
        FAULTY
    )


def test_colours_are_ours_alone():
    report = Report(
        "a\x1b[2J", None, [], "b", 0.0, [Step([Span("delete", "a"), Span("insert", " b")], "b")], []
    )
    assert terminal.render(report, colour=True).splitlines()[:2] == [
        "source  a\\x1b[2J",
        "step 1  \x1b[9;31ma\x1b[0m \x1b[4;32mb\x1b[0m",
    ]


def test_json(explain):
    edited, blank, termed = map(
        json.loads, explain(f"{FAULTY}\n{SOURCE}\tZwei\n", "--json --constraints").splitlines()
    )
    assert [word["word"] for word in edited["draft_words"] if word["keep_probability"] < 0.5] == [
        "sieben"
    ]
    spans = edited["steps"][0]["spans"]
    assert "".join(span["text"] for span in spans if span["action"] != "insert") == edited["draft"]
    assert (
        "".join(span["text"] for span in spans if span["action"] != "delete")
        == edited["text"]
        == TARGET
    )
    assert (blank["text"], blank["score"], blank["steps"]) == ("", None, [])
    assert termed["terms"] == ["Zwei"]


def test_a_refused_line_costs_only_itself(explain, tmp_path):
    with pytest.raises(
        LevtError, match=r"Line 1 is refused: it has 1024 tokens.*\n.*1 of the lines"
    ):
        explain("two " * 1024 + f"\n{SOURCE}\n", f"--html {tmp_path / 'page.html'}")
    assert TARGET in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(LevtError, match="add --overwrite"):
        explain("", f"--html {tmp_path / 'page.html'}")


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium")
def test_users_text_stays_text_in_a_browser(explain, tmp_path):
    run = "document.title='ran'"
    markup = f'<script>{run}</script> <img src=x onerror="{run}"> </dd> &amp; "ü'
    page = tmp_path / "page.html"
    explain(
        f"{markup} ||| {markup}\t{markup}\n{FAULTY}", f"--html {page} --constraints --max-len-b 500"
    )
    # The escaping must hold by itself, without the page's policy behind it.
    page.write_text(re.sub("<meta http-equiv.*", "", page.read_text("utf-8")), "utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        f"--disable-component-update --disable-sync --user-data-dir={tmp_path}/profile --dump-dom"
    ).split() + ["--no-sandbox"] * (os.geteuid() == 0)
    dom = subprocess.run(
        [BROWSER, *flags, page.as_uri()], capture_output=True, check=True, timeout=120
    ).stdout.decode()

    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), text.append
    parser.feed(dom)
    assert tags == set("html head meta title style body h1 p dl dt dd span del ins".split())
    assert "<title>Edits</title>" in dom
    assert re.search(r"<del[^>]*100%.>sieben</del> <ins[^>]*><span>zwei</span></ins>", dom)
    assert "".join(text).count(markup) >= 4


def test_the_python_api_tags_each_word_and_gap_as_explain_does():
    source, draft = "three hundred forty seven", "drei  tausend sieben und vierzig"
    model = fairseq_levt.load(EXPORTED / "model")
    tagged, blank = model.estimate([source, source], [draft, ""])
    assert [word.text for word in tagged.words] == draft.split()
    assert max(tagged.words, key=lambda word: word.bad_probability).text == "tausend"
    assert (len(tagged.gaps), blank.words, [gap.tag for gap in blank.gaps]) == (6, [], ["BAD"])
    report = levt(f"explain {EXPORTED / 'model'} --json", f"{source} ||| {draft}".encode())
    assert json.loads(report)["quality"] == dataclasses.asdict(tagged)
    lenient = levt(
        f"explain {EXPORTED / 'model'} --json --bad-threshold 1", f"{source} ||| {draft}".encode()
    )
    assert '"BAD"' in report and '"BAD"' not in lenient
    with pytest.raises(fairseq_levt.LevtError, match="as drafts"):
        model.estimate([source])
    insertion = fairseq_levt.load(STORED / "insertion.pt", STORED / "data")
    with pytest.raises(fairseq_levt.LevtError, match="cannot tag"):
        insertion.estimate([source], [draft])
