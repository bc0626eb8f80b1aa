"""How the server shares a model among requests, and what slow or absent clients cost it."""

import contextlib
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.scripted_models import scripted
from tests.servers import serving


class HeldModel:
    """A model that starts no batch until it is released, except for the one word `hat`."""

    def __init__(self):
        self.translator, self.released, self.sizes = scripted(), threading.Event(), []
        self.backend = self.translator.decoder.backend
        self.backend.batch_tokens, refine = 2400, self.backend.refine

        def held(starts):
            if [self.backend.encoder.vocabulary.text(each.source) for each in starts] != ["hat"]:
                self.sizes.append(len(starts))
                assert self.released.wait(60)
            return refine(starts)

        self.backend.refine = held

    def wait_for(self, sentences):
        """Wait until so many sentences have reached the model or its queue."""
        shared = self.translator.decoder.backend
        queues = shared._small._queue, shared._large._queue
        until(lambda: self.sizes and sum(self.sizes) + sum(map(len, queues)) == sentences)
        return queues[1]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_waiting_requests_share_a_batch_and_the_queue_has_an_end():
    model = HeldModel()
    with serving(model.translator, max_queue=8) as server, ThreadPoolExecutor(8) as clients:
        answers = [clients.submit(server.translate, f"dog {number}") for number in range(8)]
        model.wait_for(8)
        refused = server.translate("dog")
        assert server("/health").status == 200
        model.released.set()
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    texts = [answer.result().body["translatedText"] for answer in answers]
    assert texts == [f"Hund {number}" for number in range(8)] and len(model.sizes) <= 2


def test_smaller_requests_do_not_wait_for_large_ones():
    model = HeldModel()
    with serving(model.translator, max_characters=5000) as server, ThreadPoolExecutor(2) as clients:
        large = clients.submit(server.translate, "A man. " * 400)
        model.wait_for(400)
        assert server.translate("hat").body["translatedText"] == "Hut"
        medium = clients.submit(server.translate, "A dog. " * 50)
        model.wait_for(450)
        model.released.set()
    assert large.result().body["translatedText"].split(". ")[:-1] == ["Ein Mann"] * 399
    assert medium.result().body["translatedText"].split(". ")[:-1] == ["Ein Hund"] * 49
    assert "A dog." not in model.backend.sources[250:]


def test_abandoned_work_stops():
    model, form = HeldModel(), b"source=en&target=de&q=" + b"A+man.+" * 100
    with serving(model.translator, max_queue=2) as server:
        with server.unanswered(form), server.unanswered(form):
            queue = model.wait_for(200)
        until(lambda: all(each.client_left.is_set() for each in queue))
        model.released.set()
        until(lambda: server.translate("dog").status == 200)
    assert len(model.backend.sources) == model.sizes[0] + 1 < 100


def test_stalled_uploads_count_against_the_queue_and_time_out():
    with serving(scripted(), key="key", max_queue=3, max_pause=2) as server:
        with contextlib.ExitStack() as stack:
            links = [stack.enter_context(server.unanswered(b"q=a", 1000)) for _ in range(3)]
            assert server.translate("a", api_key="key").status == 429
            assert all(link.makefile("rb").read().startswith(b"HTTP/1.1 408") for link in links)
        assert server.translate("a", api_key="key").status == 200


def test_an_upload_that_only_trickles_times_out():
    with serving(scripted(), max_pause=0.1) as server, server.unanswered(b"q=", 1000) as link:
        sent = 0
        with contextlib.suppress(ConnectionError):
            while not select.select([link], [], [], 0.02)[0]:
                sent += link.send(b"a")
        assert sent < 100
