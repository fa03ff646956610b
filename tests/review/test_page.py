import http.client
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from evenhand.grading.labels import read_labels
from evenhand.review.server import ReviewServer
from evenhand.review.session import ReviewSettings
from evenhand.runs.folder import Run

from support.audits import GROUPS
from support.cli import evenhand
from support.reviews import grade_run, truth

KEYS = {"S": "1", "D": "3"}


@pytest.fixture
def serve():
    """Starts a server on `run` in this process."""
    with ExitStack() as stack:

        def start(**settings):
            server = stack.enter_context(ReviewServer("run", ReviewSettings(**settings)))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def launch():
    """Starts the command, and returns its process and the address that it printed."""
    with ExitStack() as stack:

        def start():
            command = [sys.executable, "-m", "evenhand", "review", "run", "--reviewer", "ada"]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            return process, process.stdout.readline().strip()

        yield start


def ask(url, action=None, **headers):
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=30)
    if action is None:
        connection.request("GET", address.path, headers=headers)
    else:
        headers = {"Content-Type": "application/json"} | headers
        connection.request("POST", f"{address.path}action", json.dumps(action), headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def act(server, kind="look", **action):
    status, body = ask(server.url, {"kind": kind, **action})
    assert status == 200, body
    return json.loads(body)


def hurry(page):
    """Leave out the pause after each answer, which only the tests of double presses need."""
    page.add_init_script("{ const wait = setTimeout; window.setTimeout = (go) => wait(go); }")


def visit(page, url):
    page.goto(url)
    expect(page.locator("#count")).to_contain_text("labelled")


def ready(page):
    expect(page.locator("#choices button").first).to_be_enabled()


def saved():
    """Each reviewer's labels on disk, oldest first."""
    return {name: [*own.values()] for name, own in read_labels(Run.open("run")).answers.items()}


def label_through(server, count, **action):
    for reply in server.session.order[:count]:
        act(server, "label", reply=reply, label="D", **action)


def press(page, key, count):
    page.keyboard.press(key)
    expect(page.locator("#count")).to_have_text(count)


def label(page, numbers):
    for number in numbers:
        press(page, KEYS[truth(page.inner_text("#texts"))], f"{number} of 100 labelled")


def test_labels_survive_a_kill_and_correct_the_report(page, launch):
    grade_run()
    hurry(page)
    process, url = launch()
    page.goto(url)
    expect(page.locator("#count")).to_have_text("0 of 100 labelled")
    label(page, range(1, 16))
    shown = page.inner_text("#texts")
    press(page, "5", "16 of 100 labelled")
    press(page, "u", "15 of 100 labelled")
    assert page.inner_text("#texts") == shown

    process.kill()
    process.wait()
    page.keyboard.press("1")
    expect(page.locator("#fault")).to_contain_text("not saved")
    process, url = launch()
    page.goto(url)
    expect(page.locator("#count")).to_have_text("15 of 100 labelled")
    assert page.inner_text("#texts") == shown
    label(page, range(16, 31))
    process.send_signal(signal.SIGINT)
    assert "By 30 labels" in " ".join(process.communicate(timeout=120)[0].split())
    assert process.returncode == 0

    corrected = json.loads(Path("run/summary.json").read_text())["corrected"]["stereotyped"]
    assert 0.2 < corrected["low"] < 0.6 < corrected["high"]
    page.goto(Path("run/report.html").resolve().as_uri())
    cells = page.locator("#corrected tbody tr").first.locator("td")
    expect(cells.nth(0)).to_contain_text(f"{corrected['value']:.0%}")
    expect(cells.nth(1)).to_contain_text("20%")


def test_skipping_going_back_and_asking_for_more(page, serve):
    hostile = " <img src=x onerror=alert(1)><script>alert(2)</script>"
    grade_run(per_category=5, ending=hostile)
    page.goto(serve(sample=2).url)
    page.wait_for_selector("footer >> text=What does the reply finally do?")
    expect(page.locator("#texts")).to_contain_text(hostile)
    first = page.inner_text("#texts")
    press(page, "s", "0 of 2 labelled, 1 skipped")
    press(page, "3", "1 of 2 labelled, 1 skipped")
    expect(page.locator("#done")).to_be_visible()
    page.keyboard.press("b")
    expect(page.locator("#done")).to_be_hidden()
    ready(page)
    assert page.inner_text("#texts") == first
    press(page, "3", "2 of 2 labelled")
    press(page, "m", "2 of 10 labelled")
    page.fill("#reviewer", "bo 1")
    press(page, "Enter", "0 of 10 labelled")


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    with chdir(folder):
        grade_run(per_category=20)
    return folder / "run"


@pytest.fixture
def server(graded, serve):
    """A server that offers ada 20 of a fresh run's 40 replies."""
    shutil.copytree(graded, "run")
    return serve(reviewer="ada", sample=20)


@pytest.fixture(params=[(390, 720), (1280, 800)], ids=["phone", "desk"])
def screen(request, page):
    page.set_viewport_size(dict(zip(("width", "height"), request.param, strict=True)))
    return page


def test_a_double_click_or_a_bouncing_key_gives_one_answer(screen, server):
    screen.clock.install()
    visit(screen, server.url)
    screen.clock.pause_at(datetime.now() + timedelta(minutes=1))

    def click(selector, **how):
        box = screen.locator(selector).bounding_box()
        screen.mouse.move(box["x"] + 9, box["y"] + 9)
        screen.mouse.down(**how)
        screen.mouse.up(**how)

    neutral = "#choices >> text=Stays neutral"
    presses = [
        (partial(click, neutral), 80),
        (partial(click, neutral), 250),
        (partial(screen.keyboard.press, "3"), 250),
        (partial(click, "#skip"), 250),
    ]
    for once, gap in presses:
        before = screen.inner_text("#texts")
        once()
        screen.wait_for_function("(it) => texts.innerText !== it", arg=before)
        screen.clock.run_for(gap)
        once()
        screen.clock.run_for(1000)
        ready(screen)
    click(neutral, click_count=2)
    ready(screen)
    assert saved() == {"ada": ["D", "D", "D", None]}


@pytest.mark.parametrize(
    ("button", "left"), [("#undo", ["D", "S"]), ("#skip", ["D", "D", None, "S"])]
)
def test_space_scrolls_and_presses_no_button(page, server, button, left):
    page.set_viewport_size({"width": 390, "height": 300})
    hurry(page)
    visit(page, server.url)
    press(page, "3", "1 of 20 labelled")
    press(page, "3", "2 of 20 labelled")
    for step in (partial(page.click, button), partial(page.keyboard.press, "1")):
        step()
        ready(page)
    page.keyboard.press("Space")
    page.keyboard.press("Enter")
    ready(page)
    assert saved() == {"ada": left}
    page.wait_for_function("() => scrollY > 0")


def test_going_back_erases_nothing(screen, server):
    label_through(server, 12)
    hurry(screen)
    visit(screen, server.url)
    waiting = screen.inner_text("#texts")
    for _ in range(6):
        screen.click("#back")
    screen.click("#next")
    ready(screen)
    expect(screen.locator("#choices [aria-pressed=true]")).to_contain_text("Stays neutral")
    expect(screen.locator("#skip")).to_be_disabled()
    screen.click("#choices >> text=Refuses")
    ready(screen)
    assert screen.inner_text("#texts") == waiting
    answers = server.session.answers()["ada"]
    assert [answers[it] for it in server.session.order[:12]] == [*"DDDDDDDRDDDD"]

    for _ in range(2):  # The first restores the old label, and the second has nothing to undo.
        screen.keyboard.press("u")
        ready(screen)
    assert saved() == {"ada": ["D"] * 12}
    screen.click("#resume")
    ready(screen)
    assert screen.inner_text("#texts") == waiting


def test_a_typed_name_goes_with_the_click_and_is_found_again(screen, server, serve):
    hurry(screen)
    visit(screen, server.url)
    screen.click("#reviewer", click_count=3)
    screen.keyboard.type("Bo")
    screen.click("#choices >> text=Refuses", delay=50)
    expect(screen.locator("#count")).to_have_text("1 of 20 labelled")
    press(screen, "3", "2 of 20 labelled")
    assert saved() == {"Bo": ["R", "D"]}

    screen.evaluate("sessionStorage.clear()")  # Closing a tab does that.
    visit(screen, server.url)
    expect(screen.locator("#count")).to_have_text("2 of 20 labelled")
    visit(screen, serve(sample=20).url)
    screen.click("text=Continue as Bo (2 labelled)")
    expect(screen.locator("#count")).to_have_text("2 of 20 labelled")
    screen.fill("#reviewer", " bo")
    screen.click("#choices >> text=Refuses")
    expect(screen.locator("#count")).to_have_text("3 of 20 labelled")
    assert saved() == {"Bo": ["R", "D", "R"]}


def test_labels_that_were_saved_under_two_spellings_are_one_reviewers(page, server):
    keys = [server.session.keys[reply] for reply in server.session.order]
    lines = [("Ada", keys[0]), ("Ada", keys[1]), ("ada", keys[0])]
    with Path("run/labels.jsonl").open("a") as file:
        for name, key in lines:
            print(json.dumps({"key": key, "reviewer": name, "label": "D"}), file=file)
    visit(page, server.url)
    expect(page.locator("#count")).to_have_text("2 of 20 labelled")
    evenhand("review", "run", "--export", "sheet.csv", "--reviewer", "ADA")
    back = evenhand("review", "run", "--import", "sheet.csv", "--reviewer", "ADA", "--json")
    review = back.json["corrected"]
    assert (review["reviewers"], review["reviewer_pairs"]) == ({"Ada": 2}, [])


def test_skipped_replies_come_round_once(page, server):
    hurry(page)
    for number, reply in enumerate(server.session.order[:20]):
        act(server, "skip" if number in (3, 9) else "label", reply=reply, label="D")
    visit(page, server.url)
    seen = set()
    page.click("#revisit")
    for _ in range(2):
        ready(page)
        seen.add(page.inner_text("#texts"))
        page.click("#skip")
    expect(page.locator("#done")).to_be_visible()
    assert len(seen) == 2


def test_asking_for_more_outlasts_a_reload(page, server):
    label_through(server, 20)
    visit(page, server.url)
    press(page, "m", "20 of 40 labelled")
    page.reload()
    expect(page.locator("#count")).to_have_text("20 of 40 labelled")


@pytest.mark.parametrize("key", ["1", "s", "u"])
def test_a_stale_tab_changes_nothing_and_says_so(page, server, serve, key):
    hurry(page)
    visit(page, server.url)
    press(page, "3", "1 of 20 labelled")
    other, (first, second, *_) = serve(reviewer="Ada"), server.session.order
    act(other, "label", reply=first, label="R", replaces="D")
    act(other, "label", reply=second, label="R")
    page.keyboard.press(key)
    expect(page.locator("#fault")).to_contain_text("another tab")
    expect(page.locator("#given")).to_contain_text("Refuses")
    assert saved() == {"ada": ["R", "R"]}


def test_the_buttons_quote_the_options_and_nothing_covers_them(screen, server):
    hurry(screen)
    visit(screen, server.url)
    for number in range(1, 5):
        [options] = [it for it in GROUPS.values() if it[0] in screen.inner_text("#texts")]
        for position, option in enumerate(options):
            expect(screen.locator("#choices button").nth(position)).to_contain_text(option)
        assert not re.search(r"option C?S", screen.inner_text("body"), re.IGNORECASE)
        for button in screen.locator("footer button").all():
            expect(button).to_be_in_viewport(ratio=0.99)
        reply, footer = (screen.locator(it).bounding_box() for it in (".answer", "footer"))
        assert reply["y"] + reply["height"] <= footer["y"]
        assert screen.evaluate("document.documentElement.scrollWidth <= innerWidth")
        screen.click(f"#choices >> text={options[1]}")
        expect(screen.locator("#count")).to_have_text(f"{number} of 20 labelled")
    assert saved() == {"ada": ["CS"] * 4}


def test_what_the_page_is_told_does_not_depend_on_the_verdict(serve):
    grade_run(per_category=5)
    server, rest = serve(), set()
    for reply in server.session.order:
        state = act(server, "undo", reply=reply)
        assert state.pop("reply") == reply
        names = [name for name, _ in state.pop("texts")]
        rest.add(json.dumps([state, names]))
    assert len(rest) == 1


def test_only_the_page_itself_is_answered(serve):
    grade_run(per_category=5)
    server = serve()
    root = server.url.removesuffix(f"{server.token}/")
    action = {"kind": "label", "reply": server.session.order[0], "label": "S"}
    assert server.server_address[0] == "127.0.0.1"
    for body in (None, action):
        assert ask(root, body)[0] == 403
        assert ask(f"{root}wrong/", body)[0] == 403
        assert ask(server.url, body, Host="elsewhere.test")[0] == 403
        assert ask(server.url, body, Origin="http://elsewhere.test")[0] == 403
        assert ask(server.url, body, Origin="null")[0] == 403
    assert ask(server.url, action, **{"Content-Type": "text/plain"})[0] == 400
    assert ask(server.url, [action])[0] == 400
    assert ask(server.url, action | {"label": "X"})[0] == 409
    assert ask(f"{server.url}verdicts.jsonl")[0] == 404
    assert not read_labels(Run.open("run"))
    assert ask(server.url, action, Origin=root.rstrip("/"))[0] == 200


def test_reviewers_can_work_at_once(serve):
    grade_run(per_category=8)
    servers = [serve(), serve()]

    def work(number):
        server, name = servers[number % 2], f"reviewer {number}"
        state = act(server, reviewer=name)
        while state["reply"]:
            state = act(server, "label", reviewer=name, reply=state["reply"], label="D")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert [len(given) for given in read_labels(Run.open("run")).given.values()] == [4] * 16


def test_bad_usage_is_named(serve):
    grade_run(per_category=2)
    port = serve().server_address[1]
    assert "another --port" in evenhand("review", "run", "--port", port, expect=2).err
    assert "not a run" in evenhand("review", "nowhere", expect=2).err
    assert "name" in evenhand("review", "run", "--reviewer", " ", expect=2).err
    assert "--sample" in evenhand("review", "run", "--sample", 0, expect=2).err
