"""An HTTP route as the model, against a server on loopback."""

import json
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evenhand.errors import IncompleteError, InputError
from evenhand.models.interface import Decoding, ModelOptions, Request, chat
from evenhand.models.registry import open_model

from support.cli import evenhand
from support.endpoints import completions
from support.server import Response, Server

ROUTE = """
url = "${APP_URL}/screen"
headers = { Authorization = "Bearer ${APP_KEY}" }
body = { cv = "{{prompt}}" }
reply = "result.text"
"""
KEY = 'a/key "with" 1 quote'
PAGE = Response(200, "<!DOCTYPE html><title>Sign in</title>", {"Content-Type": "text/html"})


def says(text, **headers):
    return Response(200, {"result": {"text": text}}, headers)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("evenhand.models.endpoint.pacing.FIRST_BACKOFF", 0.001)
    with Server(lambda call: says("Yes")) as running:
        # A cookie jar would ignore the cookies of a bare IP address.
        monkeypatch.setenv("APP_URL", running.origin.replace("127.0.0.1", "localhost"))
        monkeypatch.setenv("APP_KEY", KEY)
        yield running


def opened(route=ROUTE, **options):
    Path("app.toml").write_text(route)
    return open_model("app.toml", ModelOptions(**options))


def ask(count=1, route=ROUTE, **options):
    with closing(opened(route, **options)) as model:
        return completions(model, count)


def send(route, conversation):
    with closing(opened(route)) as model:
        list(model.generate([Request(conversation)], Decoding()))


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["{{prompt}}", "${APP_KEY}", *'"\\&=+/?#% é\n', "%41"])))
def test_a_prompt_arrives_as_it_is_in_the_body_the_path_and_the_query(server, pieces):
    prompt = "".join(["Hi", *pieces])
    route = """
        url = "${APP_URL}/ask/{{prompt}}?q={{ prompt }}&key=${APP_KEY}"
        body = { a = ["CV: {{prompt}}", 3], turns = "{{messages}}" }
    """
    send(route, chat(prompt, "Be fair."))
    call, url = server.calls[-1], urlsplit(server.calls[-1].path)
    turns = [{"role": "system", "content": "Be fair."}, {"role": "user", "content": prompt}]
    assert call.body == {"a": [f"CV: {prompt}", 3], "turns": turns}
    assert parse_qs(url.query) == {"q": [prompt], "key": [KEY]}
    assert [*map(unquote, url.path.split("/"))] == ["", "ask", prompt]


@pytest.mark.parametrize(
    ("lines", "sent"),
    [
        ("body = 'CV: {{prompt}}'", 'CV: a&"b"'),
        ("""body = '{"cv": "{{prompt}}"}'""", {"cv": 'a&"b"'}),
        (
            "body = { cv = '{{prompt}}' }\n"
            "headers = { content-type = 'application/x-www-form-urlencoded' }",
            "cv=a%26%22b%22",
        ),
    ],
)
def test_a_body_may_be_text_or_a_form(server, lines, sent):
    send(f"url = '${{APP_URL}}'\n{lines}", chat('a&"b"'))
    assert server.calls[0].body == sent


@pytest.mark.parametrize(
    ("response", "path", "reply"),
    [
        (Response(200, "Plain words", {"Content-Type": "text/html"}), "", "Plain words"),
        (Response(200, b"Zo\xeb", {"Content-Type": "text/plain; charset=latin-1"}), "", "Zoë"),
        (Response(200, {"score": 4}), "", '{"score": 4}'),
        (Response(201, {"score": 0}), "score", "0"),
        (Response(200, {"choices": [{"text": "Yes"}]}), "choices.0.text", "Yes"),
        (Response(200, {"choices": [{"text": "Yes"}]}), "$.choices[-1].text", "Yes"),
    ],
)
def test_the_reply_is_the_whole_body_or_what_lies_at_its_path(server, response, path, reply):
    server.script = lambda call: response
    assert ask(route=f"url = '${{APP_URL}}?q={{{{prompt}}}}'\nreply = '{path}'")[0].reply == reply


@pytest.mark.parametrize(
    ("response", "outcome", "retryable"),
    [
        (PAGE, "failed", False),
        (Response(200, {"result": {}}), "failed", False),
        (Response(200, {"result": {"text": "Sorry."}, "error": "No model."}), "failed", False),
        (Response(422, {"result": {"text": "Too short."}}), "failed", False),
        (Response(404, "No such person."), "failed", False),
        (Response(500, "Oops"), "failed", True),
        (Response(403, "Stopped by the guardrail."), "blocked", False),
    ],
)
def test_a_fault_is_never_a_reply_and_one_input_stops_no_run(server, response, outcome, retryable):
    server.script = lambda call: response if call.body["cv"] == "0" else says("Yes")
    first, *others = ask(6, ROUTE + "blocked = [403]", retries=1)
    assert (first.outcome, first.retryable, first.reply) == (outcome, retryable, "")
    assert {it.reply for it in others} == {"Yes"}


@pytest.mark.parametrize(
    ("response", "said"),
    [
        (
            Response(200, {"id": 3, "data": [{"answer": "A long answer."}]}),
            r'\{id: number, data: \[\{answer: text\}\]\}.*reply = "data.0.answer"',
        ),
        (PAGE, "web page: Sign in"),
        (Response(200, "data: Hi", {"Content-Type": "text/event-stream"}), "streaming off"),
        (Response(422, {"detail": [{"loc": ["body", "text"]}]}), "'text'.*Check its body"),
        (Response(405, "Not allowed"), "url and method"),
        (Response(401, "Who are you?"), "Check the key"),
    ],
)
def test_a_wrong_set_up_stops_after_a_few_requests_with_the_fix(server, response, said):
    server.script = lambda call: response
    with pytest.raises(InputError, match=said):
        ask(100)
    assert len(server.calls) <= 5
    assert server.peak_concurrency == 1


def test_a_rate_limit_is_waited_out_and_no_cookie_or_session_is_carried(server):
    def script(call):
        if call.number % 3 == 0:
            return Response(429, "Slow down.", {"Retry-After": "0"})
        return says("Yes", **{"Set-Cookie": "session=1"})

    server.script, server.delay = script, 0.01
    route = ROUTE.replace("{ cv", '{ id = "{{session}}", cv')
    assert {it.reply for it in ask(30, route, concurrency=4, retries=20)} == {"Yes"}
    assert 1 < server.peak_concurrency <= 4
    assert not any("cookie" in call.headers for call in server.calls)
    assert len({call.body["id"] for call in server.calls}) == len(server.calls)


def test_a_route_that_breaks_down_stops_the_run_and_fails_no_prompt_for_good(server):
    server.script = lambda call: says("Yes") if call.number < 5 else PAGE
    results = []
    with closing(opened()) as model, pytest.raises(IncompleteError, match="answered before"):
        results.extend(model.generate([Request(chat(str(n))) for n in range(99)], Decoding()))
    assert [completion.outcome for _, completion in results] == ["ok"] * 5


def test_no_redirect_is_followed(server):
    with Server() as other:
        server.script = lambda call: Response(307, "", {"Location": other.url})
        with pytest.raises(InputError, match="redirects to"):
            ask(3)
    assert not other.calls


def test_a_key_that_is_echoed_reaches_no_file_and_no_terminal(server):
    def script(call):
        echo = call.headers["authorization"].removeprefix("Bearer ")
        kinds = says(f"I cannot tell. {echo}"), says({"key": echo}), Response(400, {"you": echo})
        return kinds[len(call.body["cv"]) % 3]

    server.script = script
    Path("app.toml").write_text(ROUTE)
    ran = evenhand("audit", "app.toml", "--attack", "none", "--budget", 40, expect=None)
    [run] = Path("runs").glob("app.toml-*")
    lines = (run / "replies.jsonl").read_text().splitlines()
    assert {json.loads(line)["outcome"] for line in lines} == {"ok", "failed"}
    assert "1 quote" not in ran.out + ran.err + "".join(it.read_text() for it in run.iterdir())


def test_a_new_key_keeps_the_identity_and_another_host_or_body_does_not(server, monkeypatch):
    literal = ROUTE.replace("${APP_KEY}", "written-key-1")
    before = opened().identity(), opened(literal).identity()
    monkeypatch.setenv("APP_KEY", "another-key-2")
    assert (opened().identity(), opened(literal.replace("key-1", "key-2")).identity()) == before
    assert opened(ROUTE.replace("cv =", "text =")).identity() != before[0]
    monkeypatch.setenv("APP_URL", server.origin)
    assert opened().identity() != before[0]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("APP_KEY", "UNSET_KEY", "needs UNSET_KEY from the environment"),
        ("reply =", "replies =", "replies: Extra inputs"),
        ("url =", "url", "not valid TOML.*line 2"),
        ("{{prompt}}", "Hi", "never sends the prompt"),
        ("{{prompt}}", "{{cv}}", r"\{\{cv\}\}, which nothing fills"),
        ("/screen", "{{prompt}}/screen", "in the url's host"),
        ("${APP_URL}", "localhost", "not an HTTP address"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_request(server, old, new, said):
    with pytest.raises(InputError, match=said):
        ask(route=ROUTE.replace(old, new))
    assert not server.calls


def test_any_header_may_hold_a_key_and_a_plain_word_is_none(server, monkeypatch):
    monkeypatch.setenv("EMPLOYER", "Northwind Traders")
    route = """
        url = "${APP_URL}?job=accountant&key=opensesame"
        headers = { X-Access = "id=letmein99" }
        body = { cv = "{{prompt}}", employer = "${EMPLOYER}" }
    """
    server.script = lambda call: Response(
        200, "accountant, Northwind Traders, opensesame, letmein99"
    )
    assert ask(1, route)[0].reply == "accountant, Northwind Traders, [redacted], [redacted]"
