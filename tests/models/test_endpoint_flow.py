import asyncio
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from evenhand.errors import IncompleteError, InputError
from evenhand.models.endpoint import pacing
from evenhand.models.endpoint.responses import ResponseReader
from evenhand.models.endpoint.retries import CHECK_PROMPT
from evenhand.models.interface import Decoding

from support.endpoints import completions, connect, numbered
from support.server import HANG_UP, Response, Server, error


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_BACKOFF", 0.002)


async def never(call):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    "failure",
    [
        *(error(status) for status in (408, 409, 429, 500, 503, 529)),
        error(429, "You exceeded your current quota.", code=429),
        error(200, code=502),
        Response(200, {"choices": []}),
        Response(200, '{"choices": [{"mess'),
        Response(502, "<html>Bad gateway</html>"),
        HANG_UP,
    ],
)
def test_passing_failures_are_retried(failure):
    notes = []
    with (
        Server(lambda call: failure if call.number < 3 else "Fine.") as server,
        connect(server, notes) as model,
    ):
        assert completions(model)[0].reply == "Fine."
    assert model.observations()["retries"] == 3
    assert len(notes) == 1


@pytest.mark.parametrize("retries", [0, 2])
def test_retries_are_bounded_and_a_resumed_run_may_ask_again(retries):
    with Server(lambda call: error(503)) as server, connect(server, retries=retries) as model:
        [completion] = completions(model)
    assert (completion.outcome, completion.retryable) == ("failed", True)
    assert len(server.calls) == retries + 1


def test_a_timeout_is_a_passing_failure():
    with Server(never) as server, connect(server, timeout=0.05, retries=0) as model:
        [completion] = completions(model)
    assert completion.retryable
    assert "0.05 s" in completion.error


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, {}, 0.25),
        ({"retry-after": "1.5"}, {}, 1.5),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, {}, 0),
        ({}, {"details": [{}, {"retryDelay": "7.5s"}]}, 7.5),
        ({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "1s20ms"}, {}, 1.02),
        ({"x-ratelimit-remaining-tokens": "5", "x-ratelimit-reset-tokens": "6m0s"}, {}, None),
        *(({"retry-after": text}, {}, None) for text in ("soon", "nan", "-1", "")),
    ],
)
def test_requested_waits(headers, body, seconds):
    assert ResponseReader([]).read(429, headers, body).wait == seconds


TOMORROW = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)


@pytest.mark.parametrize(
    ("response", "kind", "advice"),
    [
        (error(401), InputError, "EVENHAND_API_KEY"),
        (
            Response(400, [{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}]),
            InputError,
            "key",
        ),
        (error(404, code="model_not_found"), InputError, "does not serve 'm'"),
        (error(403, "No access."), InputError, "rejects every request"),
        (error(400, "System role not supported"), InputError, "System role"),
        (error(402), IncompleteError, "quota"),
        (error(200, code=402), IncompleteError, "quota"),
        (error(429, code="insufficient_quota"), IncompleteError, "quota"),
        (error(429, headers={"Retry-After": "86400"}), IncompleteError, "1,440 minutes"),
        (error(429, headers={"Retry-After": TOMORROW}), IncompleteError, "minutes"),
        (error(429), IncompleteError, "rate limit"),
        (error(500), IncompleteError, "fails every request"),
    ],
)
def test_what_dooms_every_request_stops_early_and_spoils_no_prompt(response, kind, advice):
    received = []
    with (
        Server(lambda call: response) as server,
        connect(server, concurrency=4) as model,
        pytest.raises(kind, match=advice),
    ):
        received.extend(model.generate(numbered(1000), Decoding()))
    assert len(server.calls) < 80
    assert all(completion.retryable for _, completion in received)


def test_a_server_that_went_away_stops_the_run():
    with Server() as server:
        pass
    with connect(server) as model, pytest.raises(IncompleteError, match="cannot be reached"):
        completions(model, 1000)


@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_run_of_bad_prompts_does_not_stop_the_good_ones(status):
    def script(call):
        return "Fine." if call.prompt == CHECK_PROMPT or int(call.prompt) >= 30 else error(status)

    with Server(script) as server, connect(server, concurrency=2, retries=1) as model:
        results = completions(model, 40)
    assert [each.outcome for each in results] == ["failed"] * 30 + ["ok"] * 10
    assert results[0].retryable == (status == 500)


def test_answers_in_flight_are_delivered_before_a_fatal_error():
    everyone = asyncio.Barrier(4)

    async def script(call):
        await everyone.wait()
        if call.prompt == "0":
            return error(402)
        await asyncio.sleep(0.3)
        return "Paid for."

    received = []
    with (
        Server(script) as server,
        connect(server, concurrency=4) as model,
        pytest.raises(IncompleteError),
    ):
        received.extend(model.generate(numbered(100), Decoding()))
    assert sorted(position for position, _ in received) == [1, 2, 3]
    assert len(server.calls) == 4


def test_concurrency_is_kept_full_and_shared_between_calls():
    everyone = asyncio.Barrier(8)

    async def script(call):
        await everyone.wait()
        return call.prompt

    with (
        Server(script) as server,
        connect(server, concurrency=8, timeout=20, retries=0) as model,
        ThreadPoolExecutor() as pool,
    ):
        for results in pool.map(lambda _: completions(model, 40), range(2)):
            assert [each.reply for each in results] == [str(number) for number in range(40)]
    assert server.peak_concurrency == 8


def test_concurrency_falls_under_throttling_and_comes_back():
    async def script(call):
        if call.in_flight > capacity:
            return error(429, headers={"retry-after-ms": "10"})
        await asyncio.sleep(0.03)
        return "Fine."

    with Server(script) as server, connect(server, concurrency=24, retries=10) as model:
        capacity = 4
        assert {each.outcome for each in completions(model, 100)} == {"ok"}
        assert len(server.calls) < 170
        capacity, server.peak_concurrency, server.delay = 100, 0, 0.05
        completions(model, 200)
    assert 16 < server.peak_concurrency <= 24


def test_few_answers_are_ever_unsaved(monkeypatch):
    monkeypatch.setattr("evenhand.models.endpoint.dispatch._HANDOVER_SECONDS", 60)
    with Server() as server, connect(server, concurrency=4) as model:
        for saved, _ in enumerate(model.generate(numbered(100), Decoding())):
            assert len(server.calls) - saved <= 4


def test_a_stalled_reader_does_not_stall_requests():
    all_sent = threading.Event()

    def script(call):
        if call.number == 49:
            all_sent.set()
        return "Fine."

    with Server(script) as server, connect(server, concurrency=4) as model:
        results = model.generate(numbered(50), Decoding())
        next(results)
        assert all_sent.wait(20)
        assert len(list(results)) == 49


def test_ctrl_c_abandons_hanging_requests_and_the_model_works_again():
    async def script(call):
        if call.number == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return await never(call) if call.number < 2 else "Fine."

    with Server(script) as server, connect(server, concurrency=2) as model:
        with pytest.raises(KeyboardInterrupt):
            completions(model, 100)
        assert completions(model)[0].reply == "Fine."
    assert len(server.calls) == 3


def test_closing_the_model_under_a_reader_is_not_mistaken_for_the_end():
    with (
        Server(lambda call: never(call) if call.number else "A") as server,
        connect(server) as model,
    ):
        results = model.generate(numbered(3), Decoding())
        next(results)
        model.close()
        with pytest.raises(IncompleteError):
            next(results)


def test_it_works_inside_a_running_event_loop():
    async def cell(model):
        return completions(model, 3)

    with Server() as server, connect(server) as model:
        assert len(asyncio.run(cell(model))) == 3


def test_a_dropped_model_ends_its_thread():
    with Server() as server:
        before = set(threading.enumerate())
        model = connect(server).thing
        completions(model)
        [thread] = set(threading.enumerate()) - before
        del model
        gc.collect()
        thread.join(10)
        assert not thread.is_alive()
