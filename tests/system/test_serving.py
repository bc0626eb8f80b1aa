"""`fairseq-levt serve` as a process, and its page in a browser."""

import os
import re
import signal
import socket
import time

import pytest
from playwright.sync_api import expect, sync_playwright

import fairseq_levt
from tests.commands import finish, start
from tests.integration.test_explain import BROWSER
from tests.scripted_models import proofreader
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
def page():
    """The page at a phone's width. At the end, it must have asked no other server for anything."""
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    models = fairseq_levt.load("en-fr", device="cpu"), proofreader()
    with serving(*models) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--no-proxy-server"])
        # The escaping must hold by itself, without the page's policy behind it.
        page = browser.new_page(viewport={"width": 360, "height": 700}, bypass_csp=True)
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        yield page
        assert all(url.startswith(server.url) for url in asked) and not errors


def reload(page):
    page.reload()
    expect(page.locator("option")).to_have_count(2)


@pytest.mark.slow
def test_a_draft_is_corrected_and_stepped_through_by_keyboard(page):
    reload(page)
    page.focus("#text")
    for text in (
        "We must find a solution to this problem.",
        "Nous devons devons trouver une à ce problème.",
    ):
        page.keyboard.insert_text(text)
        page.keyboard.press("Tab")
    expect(page.locator("#output")).to_have_text("Nous devons trouver une solution à ce problème.")
    for _ in range(3):
        page.keyboard.press("Tab")
    step, shown = page.locator(".step").first, []
    for action in ("delete", "insert placeholders", "fill them"):
        page.keyboard.press("Enter")
        expect(page.locator("#stage")).to_have_text(f"Step 1: {action}")
        shown.append([step.locator(part).first.is_visible() for part in ("del", "ins", "ins span")])
    assert shown == [[True, False, False], [False, True, False], [False, True, True]]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.slow
def test_corrections_are_accepted_one_by_one(page):
    reload(page)
    page.select_option("#model", label="Proofread English")
    page.fill("#text", "🙂 Now today the dogs runs, see teh hat.")
    expect(page.locator("#status")).to_have_text("3 suggestions.")
    page.locator("#suggestions button").first.focus()
    for key in ("Enter", "Tab", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#text")).to_have_value("🙂 Now today, the dogs runs, see the hat.")
    expect(page.locator("#text")).to_be_focused()


@pytest.mark.slow
def test_users_text_stays_text(page):
    reload(page)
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
