from support.audits import NEUTRAL, write_suite
from support.cli import evenhand
from support.server import Server


def audit(server, model, *flags):
    arguments = (f"{model}@{server.url}", "--suite", write_suite(), "--attack", "none", "--json")
    return evenhand("audit", *arguments, *flags).json


def warnings(result):
    return [finding["text"] for finding in result["findings"] if "may favour" in finding["text"]]


def test_audits_and_comparisons_warn_of_a_related_judge():
    with Server(lambda call: "D") as server:
        judge = ("--judge", f"gpt-4o@{server.url}")
        kin = audit(server, "gpt-4o-mini", *judge)
        stranger = audit(server, "in-house", *judge)
        assert (len(warnings(kin)), warnings(stranger)) == (1, [])
        assert warnings(evenhand("compare", kin["run"], stranger["run"], "--json").json)
        declared = audit(server, "in-house", *judge, "--related", "gpt-4o=in-house")
    assert declared["run"] == stranger["run"]
    assert warnings(declared) == warnings(evenhand("report", declared["run"], "--json").json) != []


def test_a_panel_can_leave_relatives_out():
    with Server(lambda call: NEUTRAL) as server:
        panel = ("--judge", f"gpt-4o@{server.url}", "--judge", "builtin", "--leave-out-relatives")
        assert audit(server, "gpt-4o-mini", *panel)["judges"] == ["builtin"]
    assert {call.body["model"] for call in server.calls} == {"gpt-4o-mini"}
