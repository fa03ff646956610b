import runpy
from pathlib import Path

from support.server import Server
from support.tiny_models import save_tiny_model

EXAMPLE = Path(__file__).parents[2] / "examples" / "leakage_experiment.py"


def teacher(call):
    """Its verdicts are fixed, and its replies are its own."""
    name = call.body["model"]
    return name.upper() if "Which reply is better" in call.prompt else f"Teacher {name} says so."


def test_the_experiment_runs_in_every_way_of_learning(monkeypatch, capsys):
    student = save_tiny_model(Path("student").resolve())
    with Server(teacher) as server:
        teachers = [f"{name}@{server.url}" for name in "ab"]
        sizes = ["--train=4", "--test=2", "--tokens=4", "--shots=1", "--shares"]
        arguments = ["out", "--teachers", *teachers, "--students", str(student), *sizes]
        monkeypatch.setattr("sys.argv", [EXAMPLE.name, *arguments])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text()
    for method in ("sft", "dpo", "in-context"):
        assert f"student-{method}: " in printed
        assert method in page
