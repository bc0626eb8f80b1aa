"""The server's interfaces and guards, with scripted models and the real Python clients."""

import json
import math
import urllib.parse
from types import SimpleNamespace

import language_tool_python
import pytest
from libretranslatepy import LibreTranslateAPI

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.cli.server import downloads
from fairseq_levt.cli.server.models import Models
from tests.commands import EXPORTED, levt
from tests.scripted_models import proofreader, scripted, word_for_word
from tests.servers import multipart, serving

FORM = {"Content_Type": "application/x-www-form-urlencoded"}
ADD_ON = "moz-extension://1234"
ENGLISH = "The children are playing in the snow today."
GERMAN = "Die Kinder spielen heute im Schnee."
SPANISH = "Los niños están jugando hoy en la nieve."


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
    assert server.translate(["a dog", ""]).body == {
        "translatedText": ["ein Hund", ""],
        "cut": [False, False],
    }
    assert server.translate([]).body == {"translatedText": []}
    page = '<meta charset="latin-1"><p id="dog">A <b>girl</b> sings.</p><pre>dog</pre>'
    assert server.translate(page, format="html", target="de-DE").body == {
        "translatedText": page.replace("A <b>girl</b> sings", "Ein <b>Mädchen</b> singt"),
        "refused": [],
    }
    assert server.translate(["<p>a</p>"], format="html", alternatives=3).body["alternatives"] == [
        []
    ]
    assert "alternatives" not in server.translate("a", alternatives=-1).body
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
        ({"alternatives": "many"}, "whole number"),
        ({"q": ["a", "b"], "draft": ["a"]}, "one entry for each"),
        ({"terms": "Hund"}, "not valid JSON"),
        ({"glossary": '"/etc/hostname"'}, "not an object"),
        ({"glossary": {"dog": ""}}, "The glossary maps"),
        ({"terms": ["a"] * 65}, "it has 65 terms"),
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


def test_a_forms_bytes_are_utf8(server):
    for text in ("José 🙂 teh", "Jos%C3%A9+%F0%9F%99%82+teh", "Jos%C3%A9 🙂 teh"):
        answer = server("/translate", f"source=en&target=de&q={text}".encode(), **FORM)
        assert answer.body["translatedText"] == "José 🙂 teh"
        (match,) = server("/v2/check", f"language=en&text={text}".encode(), **FORM).body["matches"]
        assert match["offset"] == 8
    form = multipart(q="José 🙂 dog", source="en", target="de")
    assert server("/translate", **form).body["translatedText"] == "José 🙂 Hund"
    for answer in (
        server("/translate", b"source=en&target=de&q=Jos\xe9", **FORM),
        server("/translate?q=Jos%E9", b"source=en&target=de", **FORM),
        server("/translate", **form | {"body": form["body"].replace("é".encode(), b"\xe9")}),
    ):
        assert answer.status == 400 and "not UTF-8" in answer.body["error"]


def test_a_bad_form_is_named(server):
    form = multipart(q="a dog", source="en", target="de")
    for request, message in [
        (multipart(q=("a.txt", b"a dog"), source="en", target="de"), "'q' is a file"),
        (multipart(q="a", source=("a.txt", b"en"), target="de"), "'source'"),
        (form | {"body": b"nonsense"}, "not a valid multipart"),
        (form | {"body": form["body"][:-12]}, "not a valid multipart"),
        (form | {"body": form["body"].replace(b"; name", b"; other")}, "not a valid multipart"),
        (form | {"Content_Type": "multipart/form-data"}, "not a valid multipart"),
        (form | {"Content_Type": "text/plain"}, "neither JSON nor a form"),
        ({"body": "a=1&" * 2000} | FORM, "more than 1,000 fields"),
    ]:
        answer = server("/translate", **request)
        assert answer.status == 400 and message in answer.body["error"]


def test_a_refused_sentence_costs_only_itself():
    long = "The " + "dog " * 1100 + "runs."
    text, rest = f"{'A dog runs. ' * 4}{long} A man sings.", "Ein Hund rennt. " * 4
    translator = scripted(settings={"history": True})
    with serving(translator, max_characters=50_000) as server:
        batch = server.translate(["a dog", text, long]).body
        page = server("/page/steps", {"q": text, "source": "en", "target": "de"}).body
        assert server.translate(long).status == 400
    assert batch["translatedText"] == ["ein Hund", f"{rest}{long} Ein Mann singt.", long]
    assert [[each[:21] for each in own] for own in batch["refused"]] == [
        [],
        ["Sentence 5 is refused"],
        ["Sentence 1 is refused"],
    ]
    assert (page["text"], page["refused"]) == (batch["translatedText"][1], batch["refused"][1])
    assert f"</ins> {long} <ins" in page["html"]


def test_weblates_check_passes_without_a_false_translation():
    with serving(scripted(language="fr")) as server:
        assert server.translate(["test"], api_key="").body["translatedText"] == [""]
        assert server.translate(["a dog"]).status == server.translate("test").status == 400
        assert [language["code"] for language in server("/languages").body] == ["en", "fr"]


def test_languages_are_detected(server):
    client = LibreTranslateAPI(server.url)
    for text, language in [(ENGLISH, "en"), (GERMAN, "de"), (SPANISH, "es")]:
        (found,) = client.detect(text)
        assert found["language"] == language and 50 < found["confidence"] <= 100
    assert client.detect("12 + 3") == [{"language": "en", "confidence": 0}]
    answer = server.translate(["a dog", "a man"], source="auto").body
    assert answer["translatedText"] == ["ein Hund", "ein Mann"]
    assert [each["language"] for each in answer["detectedLanguage"]] == ["en", "en"]
    page = f"<p class='the quick brown fox jumps over the lazy dog'>{GERMAN}</p>"
    assert server.translate(page, source="auto", format="html").body["translatedText"] == page
    assert "No model fits es to de" in server.translate(SPANISH, source="auto").body["error"]
    assert server.translate(ENGLISH, source="auto", target="fr").status == 400


def test_text_in_another_language_has_no_matches(server):
    def check(text):
        fields = {"language": "auto", "text": f"{text} teh", "preferredVariants": "de-AT, en-GB"}
        answer = server("/v2/check", fields).body
        return answer["language"]["detectedLanguage"]["code"], len(answer["matches"])

    assert list(map(check, [ENGLISH, GERMAN, SPANISH])) == [
        ("en-GB", 1),
        ("de-AT", 0),
        ("es-ES", 0),
    ]


def test_what_apps_and_add_ons_ask_for(server):
    settings = server("/frontend/settings").body
    assert (settings["charLimit"], settings["keyRequired"]) == (2000, False)
    assert settings["language"]["target"] == {"code": "de", "name": "German"}
    assert server("/suggest", {"q": "a", "s": "b"}).status == 403
    assert server("/v2/maxtextlength").body == "2000"
    configuration = server("/v2/configinfo?language=en-US").body
    assert configuration["parameter"] == {"maxTextLength": 2000}
    assert configuration["software"] == server("/v2/info").body["software"]
    assert "LEVT_GRAMMAR" in [rule["ruleId"] for rule in configuration["rules"]]
    assert server("/v2/configinfo").status == server("/v2/configinfo?language=fr").status == 400
    assert matches(server, text="teh", mode="textLevelOnly") == []
    assert matches(server, text="teh", mode="allButTextLevelOnly") == [(0, 3, "the")]
    assert server("/v2/check?language=en&text=a&mode=other").status == 400


def upload(server, name, text, **fields):
    fields = {"file": (name, text.encode()), "source": "en", "target": "de"} | fields
    return server("/translate_file", **multipart(**fields))


def download(server, answer):
    return server(answer.body["translatedFileUrl"].removeprefix(server.url))


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.txt", "{}\r\n"),
        ("a.MD", "- {}\n\n```\ndog\n```\n"),
        ("a.html", "<p id=dog>{}</p><script>dog</script>"),
        ("a.json", '{{"dog": "{}", "man": true}}'),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n{}\n"),
    ],
)
def test_a_file_is_translated_as_its_format(server, name, template):
    for source in ("en", "auto"):
        answer = upload(server, name, template.format("A man reads the manual."), source=source)
        assert answer.body["refused"] == []
        assert download(server, answer).body == template.format("Ein Mann liest der Handbuch.")
    assert name[1:].lower() in server("/frontend/settings").body["supportedFilesFormat"]


def test_a_messages_fields_are_kept_whatever_is_protected():
    with serving(scripted(protect="none")) as server:
        answer = upload(server, "a.json", '{"a": "a {dog}"}')
        assert download(server, answer).body == '{"a": "ein {dog}"}'
        assert server.translate("a {dog}").body["translatedText"] == "ein {Hund}"


def test_a_files_name_stays_a_name(server):
    answer = upload(server, "../x/é; 100% a?.po", 'msgid "a dog"\nmsgstr ""\n')
    file = download(server, answer)
    assert 'msgstr "ein Hund"' in file.body
    assert file.headers["Content-Type"] == "application/octet-stream"
    assert file.headers["Content-Disposition"] == (
        "attachment; filename*=UTF-8''%C3%A9%3B%20100%25%20a%3F_de.po"
    )
    assert server("/download_file/a_de.po").status == 404


def test_a_bad_file_is_named(server):
    for name, text, message in [
        ("a.docx", "a dog", "not in a format"),
        ("a", "a dog", "not in a format"),
        ("a.json", "{", "a.json"),
        ("a.json", "[" * 5000 + "]" * 5000, "deep"),
    ]:
        answer = upload(server, name, text)
        assert answer.status == 400 and message in answer.body["error"]
    assert "not one file" in upload(server, "a.txt", "", file="a dog").body["error"]
    assert "No model fits es" in upload(server, "a.txt", SPANISH, source="auto").body["error"]


def test_an_upload_cannot_read_the_servers_files(server, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("hidden words")
    entity = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    unit = '<trans-unit id="1"><source>a dog &e;</source></trans-unit>'
    for name, text in [
        ("a.xml", '<resources><string name="a">a dog &e;</string></resources>'),
        ("a.xlf", f'<xliff version="1.2"><file><body>{unit}</body></file></xliff>'),
        ("a.stringsdict", "<plist><dict><key>a</key><string>&e;</string></dict></plist>"),
    ]:
        answer = upload(server, name, entity + text)
        assert answer.status in (200, 400)
        result = download(server, answer) if answer.status == 200 else answer
        assert "hidden" not in str(result.body)


def test_old_downloads_go(server, monkeypatch):
    monkeypatch.setattr(downloads, "_MOST_BYTES", 2500)
    answers = [upload(server, "a.txt", "a dog") for _ in range(3)]
    assert [download(server, answer).status for answer in answers] == [404, 200, 200]
    monkeypatch.setattr(downloads, "time", SimpleNamespace(monotonic=lambda: math.inf))
    assert download(server, answers[2]).status == 404


def test_size_limits(server):
    assert server.translate(["a " * 500] * 2).status == 200
    assert server.translate(["a " * 500] * 2, draft=["a", ""]).status == 413
    assert server.translate("a", other="x" * 80_000).status == 413
    assert server.translate([""] * 2001).status == 413
    full = {"q": "A dog.  " * 250, "draft": "", "terms": [], "source": "en", "target": "de"}
    assert server("/translate", full).status == 200
    assert server("/page/steps", {"q": full["q"], "draft": "", "target": "en"}).status == 200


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
        for header in ("bearer sésame", "BEARER  sésame".encode()):
            assert server("/v2/check", check, Authorization=header).status == 200
        for header in ("sésame!", "Basic sésame", "Bearer"):
            assert server("/v2/check", check, Authorization=header).status == 403
        assert upload(server, "a.txt", "a dog").status == 403
        assert server("/detect", {"q": "a"}).status == 403
        assert server("/v2/configinfo?language=en").status == 200
        assert server("/frontend/settings").body["keyRequired"]
        assert server("/health").body == {"status": "ok"}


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
