"""`fairseq-levt serve` as a process, and its page in a browser."""

import contextlib
import os
import re
import signal
import socket
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.commands import finish, start
from tests.integration.test_explain import BROWSER
from tests.scripted_models import proofreader, scripted
from tests.servers import Client, serving

MARKUP = "<img src=x onerror=\"document.title='ran'\"> </dd> &amp;"


def test_it_finishes_its_requests_on_sigterm_and_logs_no_text():
    process = start("fairseq_levt", "serve en-fr --cpu --port 0", {"FAIRSEQ_LEVT_API_KEY": "key"})
    try:
        port = int(
            re.fullmatch(r"Serving on http://127.0.0.1:(\d+)\n", process.stdout.readline())[1]
        )
        assert Client(port)("/v2/check?language=en&text=secret").status == 403
        body = b"api_key=key&source=en&target=fr&q=" + b"The+vote+is+secret.+" * 200
        with socket.create_connection(("127.0.0.1", port), 60) as link:
            link.sendall(
                b"POST /translate HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
                b"Content-Type: application/x-www-form-urlencoded\r\n"
                b"Content-Length: %d\r\n\r\n" % len(body)
            )
            assert b"100 Continue" in link.recv(100)
            process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            link.sendall(body)
            answer = link.makefile("rb").read()
    except BaseException:
        process.kill()
        raise
    assert answer.startswith(b"HTTP/1.1 200") and answer.count(b"Le vote") == 200
    assert finish(process) == ""


@pytest.fixture(scope="module")
def browser():
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--no-proxy-server"])


@pytest.fixture(scope="module")
def server():
    with serving(translator(), proofreader()) as server:
        yield server


@pytest.fixture
def page(browser, server):
    with opened(browser, server.url) as page:
        expect(page.locator("option")).to_have_count(2)
        yield page


def translator():
    return scripted(settings={"history": True})


@contextlib.contextmanager
def opened(browser, url):
    """The page on a phone. At the end, it must have asked no other server for anything."""
    # The escaping must hold by itself, without the page's policy behind it.
    with browser.new_page(viewport={"width": 360, "height": 600}, bypass_csp=True) as page:
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
        assert all(each.startswith(url) for each in asked) and not errors


def proofread(page, text):
    page.select_option("#model", label="Proofread English")
    page.fill("#text", text)
    page.click("#run")
    expect(page.locator("#steps")).to_be_visible()


@pytest.mark.slow
def test_the_translation_is_copied_by_keyboard(page):
    def pasted():
        page.fill("#terms", "")
        page.keyboard.press("Control+v")
        return page.input_value("#terms")

    def translate(text):
        page.fill("#terms", "")
        page.fill("#text", text)
        page.press("#run", "Enter")
        expect(page.locator("#output")).to_be_visible()
        page.keyboard.press("Tab")
        expect(page.locator("#output")).to_be_focused()

    translate("A dog runs.\nA man sings.")
    page.keyboard.press("Control+c")
    assert pasted() == "Ein Hund rennt.\nEin Mann singt."
    # The second time is as on plain HTTP over a network, where the page has no `clipboard`.
    for text, expected in (("a girl", "ein Mädchen"), ("a hat", "ein Hut")):
        translate(text)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#copied")).to_have_text("Copied.")
        assert pasted() == expected
        page.evaluate("delete Navigator.prototype.clipboard")


@pytest.mark.slow
def test_steps_show_only_what_happened_and_stay_in_view(page):
    proofread(page, "The man sings. " * 30 + "Now today the dog is is in teh snow.")
    expect(page.locator("#legend .shading")).to_be_visible()
    for stage, change in [
        ("Step 1: delete", ".deleting del"),
        ("Step 1: insert placeholders", ".opening ins"),
        ("Step 1: fill them", ".filling ins span"),
        ("Step 2: insert placeholders", ".opening ins"),
        ("Step 2: fill them", ".filling ins span"),
        ("Step 3: delete", ".deleting del"),
    ]:
        page.press("#next", "Enter")
        expect(page.locator("#stage")).to_have_text(stage)
        for part in (change, "#next"):
            expect(page.locator(part)).to_be_in_viewport()
        hidden = page.locator(".deleting ins, .opening del, .opening ins span, .filling del")
        assert not any(part.is_visible() for part in hidden.all())
    expect(page.locator("#next")).to_have_attribute("aria-disabled", "true")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.slow
def test_corrections_are_accepted_one_by_one(page):
    proofread(page, "🙂 Now today the dogs runs, see teh hat.")
    expect(page.locator("#status")).to_have_text("3 suggestions.")
    page.locator("#suggestions button").first.focus()
    for key in ("Enter", "Tab", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#text")).to_have_value("🙂 Now today, the dogs runs, see the hat.")
    expect(page.locator("#text")).to_be_focused()
    page.keyboard.press("Control+z")
    expect(page.locator("#text")).to_have_value("🙂 Now today, the dogs runs, see teh hat.")


@pytest.mark.slow
def test_a_double_click_accepts_one_correction_and_it_can_be_undone(page):
    proofread(page, text := "teh dog, teh man, teh hat")
    page.locator("#suggestions button").first.dblclick()
    expect(page.locator("#status")).to_have_text("2 suggestions.")
    expect(page.locator("#text")).to_have_value("the dog, teh man, teh hat")
    page.keyboard.press("Control+z")
    expect(page.locator("#text")).to_have_value(text)
    expect(page.locator("#status")).to_have_text("3 suggestions.")


@pytest.mark.slow
def test_it_recovers_from_an_outage_and_loses_nothing(browser):
    with contextlib.ExitStack() as first:
        server = first.enter_context(serving(proofreader(), translator()))
        with opened(browser, server.url) as page:
            status = page.locator("#status")
            expect(page.locator("option")).to_have_count(2)
            first.close()
            page.fill("#text", "a dog")
            page.fill("#draft", "der Hund")
            expect(status).to_contain_text("The server cannot be reached.")
            with serving(translator(), port=server.port, key="key"):
                expect(status).to_contain_text("needs an API key")  # It tries again by itself.
                page.reload()
                page.fill("#key", "key")
                expect(page.locator("#output")).to_have_text("der Hund")
                expect(page.locator("#text")).to_have_value("a dog")
                assert "key" not in page.evaluate("JSON.stringify(sessionStorage)")


@pytest.mark.slow
def test_a_proxys_error_and_a_hang_have_plain_messages(page):
    status, html = page.locator("#status"), "<html><h1>Bad Gateway</h1></html>"
    page.route("**/page/steps", lambda route: route.fulfill(status=502, body=html))
    page.fill("#text", "a dog")
    expect(status).to_contain_text("The server is not available (status 502).")
    page.evaluate("timeout = AbortSignal.timeout.bind(AbortSignal); 0")
    page.evaluate("AbortSignal.timeout = () => timeout(1000); 0")
    page.route("**/page/steps", lambda route: None)
    page.click("#retry")
    expect(status).to_contain_text("The server is not answering.")
    page.evaluate("AbortSignal.timeout = timeout; 0")
    page.unroute_all()
    page.click("#retry")
    expect(page.locator("#output")).to_have_text("ein Hund")
    expect(status).to_have_text("")
    expect(page.locator("#retry")).to_be_hidden()


@pytest.mark.slow
def test_users_text_stays_text(page):
    for field in ("#text", "#draft", "#terms"):
        page.fill(field, f"vote {MARKUP}")
    expect(page.locator("#report")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    page.select_option("#model", label="Proofread English")
    page.fill("#text", "teh <img src=x> hat")
    expect(page.locator("#suggestions")).to_contain_text("<img src=x>")
    assert (page.locator("img").count(), page.title()) == (0, "fairseq-levt")
    page.fill("#text", "a " * 2000)
    expect(page.locator("#status")).to_contain_text("The limit is 2,000 characters")
