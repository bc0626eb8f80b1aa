"""The server's interfaces and guards, with scripted models and the real Python clients."""

import json
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import language_tool_python
import pytest
from libretranslatepy import LibreTranslateAPI

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.cli.server.models import Models
from tests.commands import EXPORTED, levt
from tests.scripted_models import proofreader, scripted, word_for_word
from tests.servers import serving

FORM = {"Content_Type": "application/x-www-form-urlencoded"}
ADD_ON = "moz-extension://1234"


@pytest.fixture(autouse=True)
def without_proxies(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def server():
    with serving(scripted(), proofreader(), origins=frozenset({ADD_ON})) as client:
        yield client


def matches(server, **fields):
    answer = server("/v2/check", urllib.parse.urlencode({"language": "en-GB"} | fields), **FORM)
    return [
        (m["offset"], m["length"], m["replacements"][0]["value"]) for m in answer.body["matches"]
    ]


def test_libretranslates_client(server):
    client = LibreTranslateAPI(server.url)
    assert client.translate("The dog runs. A man sings.", "en", "de") == (
        "Der Hund rennt. Ein Mann singt."
    )
    assert client.languages() == [
        {"code": "de", "name": "German", "targets": []},
        {"code": "en", "name": "English", "targets": ["de"]},
    ]


def test_languagetools_client(server):
    with language_tool_python.LanguageTool("en-US", remote_server=server.url) as tool:
        text = "🙂 See teh hat.\nNow today the dogs runs."
        assert tool.correct(text) == "🙂 See the hat.\nNow today, the dogs run."
        assert [match.category for match in tool.check(text)] == [
            "GRAMMAR",
            "PUNCTUATION",
            "GRAMMAR",
        ]
        (match,) = tool.check("The man sings. " * 9 + "See teh hat." + " The girl reads." * 9)
        assert match.context[match.offset_in_context :].startswith("teh hat. The girl")
        assert match.context.startswith("\u2026 The man") and match.sentence == "See teh hat."
        tool.disabled_rules = {"LEVT_PUNCTUATION"}
        assert len(tool.check(text)) == 2


def test_lists_html_and_extra_fields(server):
    assert server.translate(["a dog", ""], source="auto").body == {
        "translatedText": ["ein Hund", ""],
        "cut": [False, False],
        "detectedLanguage": [{"language": "en", "confidence": 0}] * 2,
    }
    assert server.translate([]).body == {"translatedText": []}
    page = '<meta charset="latin-1"><p id="dog">A <b>girl</b> sings.</p><pre>dog</pre>'
    assert server.translate(page, format="html", target="de-DE").body == {
        "translatedText": page.replace("A <b>girl</b> sings", "Ein <b>Mädchen</b> singt"),
        "refused": [],
    }
    edited = server.translate(["a dog", "a man"], draft=["der Hund", ""], terms=[["Hut"], []])
    assert edited.body["translatedText"] == ["Hut der Hund", "ein Mann"]
    assert "Hut" in server.translate("a dog", glossary={"dog": "Hut"}).body["translatedText"]


def test_a_real_model_gives_alternatives_and_steps():
    model, source = fairseq_levt.load(EXPORTED / "first_pass", beam=3), "three hundred forty two"
    best, *others = model.translate([source], nbest=3)[0].nbest
    with serving(model) as server:
        answer = server.translate(source, alternatives=9).body
        steps = server("/page/steps", {"q": source, "source": "en", "target": "de"}).body
    assert (answer["translatedText"], steps["text"]) == (best.text, best.text)
    assert answer["alternatives"] == [each.text for each in others] != []
    assert 'class="step"' in steps["html"]


def test_offsets_count_utf16_units_and_markup(server):
    assert matches(server, text="🙂 teh 🙂 teh") == [(3, 3, "the"), (10, 3, "the")]
    annotation = [
        *({"markup": "<p x='🙂'>"}, {"text": "See teh"}, {"markup": "<br>", "interpretAs": " "}),
        *({"text": "a t"}, {"markup": "<b>"}, {"text": "eh dogs runs"}),
    ]
    # The second `teh` has markup inside it, which its replacement would remove.
    data = json.dumps({"annotation": annotation})
    assert matches(server, data=data) == [(14, 3, "the"), (35, 4, "run")]
    assert matches(server, data='{"text": "teh"}') == [(0, 3, "the")]
    assert matches(server, text="teh", enabledOnly="true", enabledCategories="CASING") == []
    assert server("/v2/check?language=auto&text=teh").body["language"]["code"] == "en-US"
    assert server("/v2/check", {"language": "en", "text": "dog " * 300}).body["warnings"] == {
        "incompleteResults": True
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"q": None}, "'q' is missing"),
        ({"q": [["a"]]}, "other than text"),
        ({"q": "\ud800"}, "surrogate"),
        ({"target": "fr"}, "translates en to de"),
        ({"source": ["en"]}, "'source'"),
        ({"format": "pdf"}, "text, html"),
        ({"format": "html", "draft": "a"}, "HTML takes no"),
        ({"alternatives": -1}, "whole number"),
        ({"q": ["a", "b"], "draft": ["a"]}, "one entry for each"),
        ({"terms": "Hund"}, "not valid JSON"),
        ({"glossary": '"/etc/hostname"'}, "not an object"),
        ({"glossary": {"dog": ""}}, "The glossary maps"),
        ({"q": ["a", "a " * 300], "terms": [[], ["a"] * 65]}, "Text 2 is refused"),
    ],
)
def test_a_bad_request_is_named(server, fields, message):
    answer = server.translate(**{"q": "a dog"} | fields)
    assert answer.status == 400 and message in answer.body["error"]


def test_other_bad_requests(server):
    for body in ("{", "[]", "[" * 50_000):
        assert server("/translate", body, Content_Type="application/json").status == 400
    for data in ("{", "[]", '{"annotation": [1]}', '{"annotation": [{"markup": 1}]}', "{}"):
        answer = server("/v2/check", {"language": "en", "data": data})
        assert answer.status == 400 and answer.body.startswith("Error: ")
    assert server("/v2/check", {"language": "fr", "text": "a"}).status == 400
    assert (server("/nothing").status, server("/translate").status) == (404, 405)


def test_size_limits(server):
    assert server.translate(["a " * 500] * 2).status == 200
    assert server.translate(["a " * 500] * 2, draft=["a", ""]).status == 413
    assert server.translate("a", other="x" * 80_000).status == 413


def test_only_its_own_names_and_allowed_origins(server):
    def status(**headers):
        return server("/v2/check?language=en&text=a", **headers).status

    assert status(Host="localhost:1") == status(Host="[::1]") == status(Origin=server.url) == 200
    assert status(Host="rebound.example") == status(Host="") == 403
    assert status(Origin="https://other.example") == status(Origin="null") == 403
    assert status(Sec_Fetch_Site="cross-site") == 403
    assert server("/", Sec_Fetch_Site="cross-site").status == 200
    asked = server(
        "/v2/check", None, "OPTIONS", Origin=ADD_ON, Access_Control_Request_Method="POST"
    )
    assert asked.headers["Access-Control-Allow-Origin"] == ADD_ON
    assert status(Origin=ADD_ON, Sec_Fetch_Site="cross-site") == 200
    assert "default-src 'none'" in server("/").headers["Content-Security-Policy"]


def test_the_api_key():
    with serving(scripted(), proofreader(), key="sésame") as server:
        for key in (None, "wrong", 1, ["sésame"]):
            assert server.translate("a", api_key=key).status == 403
        assert server("/page/steps", {"q": "a", "target": "en"}).status == 403
        assert LibreTranslateAPI(server.url, "sésame").translate("a", "en", "de") == "ein"
        check = {"language": "en", "text": "a"}
        assert server("/v2/check", check).status == 403
        assert server("/v2/check", check | {"apiKey": "sésame"}).status == 200
        assert server("/v2/check", check, Authorization="Bearer sésame").status == 200
        assert server("/health").body == {"status": "ok"}


def test_waiting_requests_share_a_batch_and_the_queue_has_an_end():
    model, go, sizes = scripted(), threading.Event(), []
    translate = model.translate_segments
    model.translate_segments = lambda own: (sizes.append(len(own)), go.wait(60), translate(own))[2]
    with serving(model, max_queue=8) as server, ThreadPoolExecutor(9) as clients:
        answers = [clients.submit(server.translate, f"dog {number}") for number in range(9)]
        while not any(answer.done() for answer in answers):
            time.sleep(0.01)
        assert server("/health").status == 200
        go.set()
        answers = [answer.result() for answer in answers]
    (refused,) = (answer for answer in answers if answer.status != 200)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    for number, answer in enumerate(answers):
        assert answer is refused or answer.body["translatedText"] == f"Hund {number}"
    assert sum(sizes) == 8 and len(sizes) <= 3


def test_a_failure_is_logged_without_the_text(caplog):
    def fail(text):
        return word_for_word(text) if "dog" in text else int(text)

    with serving(scripted(fail)) as server:
        assert server.translate("hidden words").status == 500
        assert server.translate("dog").status == 200
    assert "ValueError" in caplog.text and "hidden words" not in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("en-fr --host 0.0.0.0", "needs an API key"),
        ("en-fr --allow-origin *", "give one such as"),
        ("en-fr --port 70000", "--port"),
        ("en-fr en-fr --port 0", "same languages"),
        ("en-fr --port 0 --language en", "drop it"),
        (f"en-fr --port 0 --ignore {EXPORTED / 'input.en'}", "needs a model that proofreads"),
        (f"en-fr --api-key-file {EXPORTED / 'input.en'}", "only the API key"),
    ],
)
def test_bad_flags_are_refused_before_it_listens(flags, message, monkeypatch):
    monkeypatch.delenv("FAIRSEQ_LEVT_API_KEY", raising=False)
    with pytest.raises(LevtError, match=message):
        levt(f"serve {flags}")


def test_a_proofreader_needs_a_language():
    nameless = scripted(language="cor", source_is_draft=True, settings={"history": True})
    with pytest.raises(LevtError, match="--language"):
        Models([nameless], None, None)
    assert Models([nameless], "en", None).for_proofreading("en-US").language == "en"
