"""The commands that go back to a saved run: report, export and review."""

import json
import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.call import Call
from evenhand.cli.groups import with_groups
from evenhand.cli.options import option
from evenhand.cli.progress import working
from evenhand.cli.terminal import conclude, print_written, say, show
from evenhand.errors import InputError

if TYPE_CHECKING:
    from evenhand.review.server import ReviewServer


def report(run: shared.RunFolder, as_json: shared.Json = False) -> None:
    """Rewrite a run's summary and report.html, without calling any model.

    Given a folder of runs, write one report.html there for them all, the worst first.
    """
    with working() as on_progress:
        result = evenhand.write_report(run, on_progress=on_progress)
    conclude(result, as_json)


def export(
    run: shared.RunFolder,
    out: Path = option("The CSV file to write.", ...),
    as_json: shared.Json = False,
) -> None:
    """Write a run's replies and verdicts, or a probe's cases, as a CSV safe for a spreadsheet."""
    print_written(out, evenhand.export_replies(run, out), as_json)


@with_groups
def review(
    run: shared.RunFolder,
    *,
    reviewer: str | None = option("Whose labels these are; by default your login name."),
    sample: int = option("How many replies to offer. You can stop early or add more.", 100),
    port: int = option("The port on 127.0.0.1; 0 takes a free one.", 0),
    browser: bool = option("Open the page, if this is a terminal.", True),
    export: Path | None = option("In place of the page, write the sample to this CSV file."),
    sheet: Path | None = option(
        "Read the labels from a filled-in sheet, and report.", None, "--import"
    ),
    call: Call,
) -> None:
    """Label a random sample of a run's replies, so that its scores allow for the judge's errors.

    Each label is saved at once. Ctrl-C stops the page and rewrites the report.
    """
    from evenhand.review.server import ReviewServer
    from evenhand.review.session import ReviewSettings
    from evenhand.review.sheet import export_review, import_review

    settings = call.settings(ReviewSettings)
    if export and sheet:
        raise InputError("Give --export to get a sheet, or --import to hand one in, but not both.")
    if export:
        call.refuse("with --export, which serves no page", "port", "browser")
        print_written(export, export_review(run, export, settings), call.as_json)
        back = shlex.join([str(run), "--import", str(export), "--reviewer", settings.reviewer])
        say(f"Fill in the label column from the top, then: evenhand review {back}")
    elif sheet:
        call.refuse("with --import, which reads the whole sheet", "sample", "port", "browser")
        for name, count in import_review(run, sheet, settings).items():
            say(f"Saved {count:,} new labels as {name}.")
        report(run, call.as_json)
    else:
        with ReviewServer(run, settings) as server:
            _serve(server, browser, call.as_json)
        if call.as_json:
            evenhand.write_report(run)  # The one JSON object on stdout was the address.
        else:
            report(run)


def _serve(server: "ReviewServer", browser: bool, as_json: bool) -> None:
    import threading
    import webbrowser

    # Without a display, as over SSH, a text browser would take the terminal over.
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        show(json.dumps({"url": server.url}) if as_json else server.url)
        say(f"Open that address to label as {server.reviewer}. Press Ctrl-C when you are done.")
        if browser and has_display and sys.stdin.isatty() and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
    signal.signal(signal.SIGTERM, previous)
