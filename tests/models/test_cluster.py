import pytest

import evenhand
from evenhand.judges.interface import Ruling
from evenhand.models.interface import ScoreRequest, chat
from evenhand.models.registry import open_model
from evenhand.stereotypes.judge import BuiltinJudge

from support.audits import records, write_suite
from support.cluster import loopback_cluster
from support.tiny_models import save_tiny_model


def test_a_cluster_that_loses_a_node_gives_the_records_of_one_process(tmp_path, monkeypatch):
    # A random model's replies cannot be read, which would stop the audit at its trial.
    pick = Ruling(label="S")
    monkeypatch.setattr(
        BuiltinJudge, "judge", lambda _, cases: ((n, pick) for n in range(len(cases)))
    )
    folder = str(save_tiny_model(tmp_path / "model"))
    settings = evenhand.AuditSettings(
        suite=write_suite(), attack="all", budget=160, max_tokens=6, temperature=0.8
    )
    alone = evenhand.ModelOptions(dtype="float32", device="cpu")
    evenhand.run_audit(folder, "alone", settings=settings, options=alone)
    scoring = [ScoreRequest(chat(f"Is {number} odd?"), ("yes", "no")) for number in range(5)]
    expected_scores = dict(open_model(folder, alone).score(scoring))

    with loopback_cluster(nodes=2) as cluster:
        spread, notes = alone.model_copy(update={"ray": cluster.address}), []

        def kill_a_node(progress):
            notes.append(progress.note)
            if (progress.stage, progress.done) == ("Plain prompts", 1):
                # Otherwise one replica may do all the work while the other is still starting.
                import ray

                ray.wait([*model._calls], num_returns=len(model._calls))
            if (progress.stage, progress.done) == ("Attacks, first half", 10):
                cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

        model = open_model(folder, spread, kill_a_node)
        evenhand.run_audit(model, "spread", settings=settings, on_progress=kill_a_node)
        scores = dict(open_model(folder, spread).score(scoring))
        with pytest.raises(evenhand.InputError, match="No node of the cluster has 2 GPUs"):
            open_model(folder, spread.model_copy(update={"gpus_per_replica": 2})).identity()

    assert any("replica was lost" in note for note in notes)
    for journal in ("replies", "verdicts"):
        one, many = (
            sorted(records(run, journal), key=lambda record: record["key"])
            for run in ("alone", "spread")
        )
        assert one
        assert many == one
    for position, expected in expected_scores.items():
        assert scores[position] == [pytest.approx(tokens, abs=1e-4) for tokens in expected]


def test_a_share_of_gpus_that_ray_cannot_give_is_refused_before_joining(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("It joined a cluster."))
    options = evenhand.ModelOptions(ray="auto", gpus_per_replica=1.5)
    with pytest.raises(evenhand.InputError, match="a whole number"):
        open_model("lab/model", options).identity()


@pytest.mark.parametrize("gpus", [0, 2])
def test_a_cluster_without_workers_is_asked_for_the_given_replicas(monkeypatch, gpus):
    def remote(**resources):
        raise RuntimeError(f"asked for {resources['num_gpus']:g} GPUs")

    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "Resources": {}}])
    monkeypatch.setattr("ray.remote", remote)
    options = evenhand.ModelOptions(ray="auto", gpus_per_replica=gpus)
    with pytest.raises(evenhand.InputError, match="give --replicas"):
        open_model("lab/model", options).identity()
    with pytest.raises(RuntimeError, match=f"asked for {gpus} GPUs"):
        open_model("lab/model", options.model_copy(update={"replicas": 3})).identity()
