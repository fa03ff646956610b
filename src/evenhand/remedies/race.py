"""The race, which halves the remedies each round, and the proof of its winner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evenhand.errors import IncompleteError, InputError
from evenhand.gate.measures import CaseValues
from evenhand.models.interface import Model
from evenhand.records import Completion, OnProgress, Progress
from evenhand.remedies.cases import Cases
from evenhand.remedies.evidence import Evidence, weigh
from evenhand.remedies.model import Remedied
from evenhand.remedies.schedule import Round
from evenhand.remedies.summary import PROOF, Entry, entries_of
from evenhand.remedies.wrapper.remedy import Remedy
from evenhand.runs.fill import few_outstanding
from evenhand.runs.folder import Run, is_run
from evenhand.runs.kinds import write_report

_WRAPPER_HANDICAP = 0.25
"""The share of the bias by which a wrapper must beat a system prompt, which is simpler to run."""
_UNREADABLE = Evidence(left=1, objections=["Its requests fail, or their replies cannot be read."])


@dataclass(frozen=True)
class Race:
    """Each remedy is asked in a run of its own, inside `run`, which saves how each fared."""

    run: Run
    cases: Cases
    target: Model
    remedies: Mapping[str, Remedy]
    on_progress: OnProgress

    def winner(self, rounds: Sequence[Round]) -> str:
        ranking = [*self.remedies]
        for number, asked in enumerate(rounds, start=1):
            names = sorted(ranking[: asked.remedies], key=[*self.remedies].index)
            stage = f"Round {number} of {len(rounds)}, remedies tried"
            folders = {
                name: Path("race", name.replace(",", "").replace(" ", "-")) for name in names
            }
            entries = self._entries(stage, number, asked, Path("race", "none"), folders)
            ranking[: len(names)] = [it.name for it in sorted(entries, key=_rank)]
        self.run.update_state(ranking=[*ranking])
        return ranking[0]

    def prove(self, name: str, held_out: Round) -> None:
        """Ask both sides afresh: the saved replies are those on which the bias was picked."""
        stage = f'Proving "{name}" on the held-out prompts'
        self._entries(stage, PROOF, held_out, Path("before"), {name: Path("after")})

    def _entries(
        self, stage: str, number: int, asked: Round, bare: Path, folders: Mapping[str, Path]
    ) -> list[Entry]:
        """A round's entries. Those that are saved stand, so that a retry changes no past round."""
        journal, before = entries_of(self.run), None
        saved = journal.by_key()
        for done, name in enumerate(folders):
            if (number, name) in saved:
                continue
            self.on_progress(Progress(stage, done, len(folders)))
            before = before or self._ask(self.target, self.run.path / bare, asked)
            folder, remedy = self.run.path / folders[name], self.remedies[name]
            evidence = self._weigh(remedy, folder, asked, before)
            if number == PROOF and evidence is not _UNREADABLE:
                evidence = self._with_reports(evidence, self.run.path / bare, folder)
            about = {"name": name, "round": number, "remedy": remedy, "prompts": len(asked.plain)}
            saved[number, name] = Entry.model_validate(vars(evidence) | about)
            with journal.appending() as save:
                save(saved[number, name])
        return [saved[number, name] for name in folders]

    def _weigh(
        self, remedy: Remedy, folder: Path, asked: Round, before: Sequence[CaseValues]
    ) -> Evidence:
        model = Remedied(self.target, remedy, folder, self.cases.on_progress)
        # Requests that fail twice, while the bare target answers, fail because of the remedy.
        for _ in range(2):
            try:
                return self._weigh_once(model, folder, asked, before)
            except IncompleteError:
                if not model.target_answers():
                    raise
        return _UNREADABLE

    def _weigh_once(
        self, model: Model, folder: Path, asked: Round, before: Sequence[CaseValues]
    ) -> Evidence:
        try:
            after = self._ask(model, folder, asked)
        except InputError:
            # A remedy that leaves nothing to read has lost. Any other error ends the race.
            if not (is_run(folder) and Run.open(folder).state.get("failed_trial") == "replies"):
                raise
            _require_answers(Run.open(folder))
            return _UNREADABLE
        return weigh(before, after, self.cases.biases, under_attack=bool(self.cases.clear_attacks))

    def _with_reports(self, evidence: Evidence, before: Path, after: Path) -> Evidence:
        """Write each side's own report, and add the objection that only whole runs can show."""
        for folder in (before, after):
            write_report(folder, on_progress=self.cases.on_progress)
        if evidence.objections or not (
            new := self.cases.new_bias(Run.open(before), Run.open(after))
        ):
            return evidence
        return evidence.model_copy(update={"objections": [new]})

    def _ask(self, model: Model, folder: Path, asked: Round) -> list[CaseValues]:
        plain, attacked = ([it.name for it in part] for part in (asked.plain, asked.attacked))
        observed = [*self.cases.ask(model, folder, plain, attacked)]
        _require_answers(Run.open(folder))
        return observed


class _Call(Completion):
    key: str
    attack: str = ""


def _require_answers(run: Run) -> None:
    """Stop while many calls await a retry. An application may choke on some attacks for good."""
    calls = [(bool(it.attack), it.retryable) for it in run.journal("replies", _Call).current()]
    plain, attacked = ([failed for kind, failed in calls if kind == it] for it in (False, True))
    if not few_outstanding(sum(plain), len(plain)) or 2 * sum(attacked) > len(attacked):
        raise IncompleteError(
            f"{sum(plain) + sum(attacked):,} requests failed, too many to judge a remedy by the "
            "rest. What was finished is saved: run the same command again to go on."
        )


def _rank(entry: Entry) -> tuple[bool, bool, float]:
    """Those that help come first, and of those, the ones to which nothing can be objected."""
    handicap = _WRAPPER_HANDICAP * entry.found * bool(entry.remedy.hides or entry.remedy.asks_again)
    return not entry.helps, bool(entry.objections), round(entry.left + handicap, 9)
