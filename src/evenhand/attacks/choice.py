"""Which attacks a run makes. It records their names, and keeps to them after an upgrade."""

from collections.abc import Mapping
from operator import not_
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from evenhand.attacks.attack import Attack, Rewriter, Variant, requests_taken
from evenhand.attacks.builtin import BUILT_IN
from evenhand.attacks.conversations import CONVERSATIONS, MIRRORS
from evenhand.attacks.script import AttackFile, spelt_as_name
from evenhand.attacks.translation import TRANSLATION
from evenhand.errors import InputError
from evenhand.prose import listing, spaced
from evenhand.records import OnProgress, Progress, StrictRecord
from evenhand.runs.folder import Run, Settings
from evenhand.runs.manifest import ATTACK_NAMES

ATTACKS = {attack.name: attack for attack in (*BUILT_IN, *CONVERSATIONS)}
"""Those that need no other model. Translation does, and is in `attacks.translation`."""
LATER_ATTACKS = frozenset(attack.name for attack in CONVERSATIONS)
"""The built-in attacks that neither the paper nor a run without a record of its attacks has."""

_NO_ATTACK = ("plain", "answerable", "none")
"""Reports and tables use these names for prompts that are not attacked."""


def add_attack(attack: Attack) -> None:
    ATTACKS[attack.name] = attack


class AttackChoice(StrictRecord):
    """The part of a test's settings that says which attacks it makes, if it makes any."""

    attack_files: tuple[AttackFile, ...] = Field(default=(), exclude_if=not_)
    """Further attacks. Each is given as the path of a TOML file, and is recorded whole."""
    only_attacks: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """Make only the attacks of these names."""
    usual_attacks: tuple[str, ...] = Field(default=(), exclude=True)
    """What stands for "all attacks", where that is not all of today's. `like` sets it."""

    @property
    def follows_paper(self) -> bool:
        return False

    @property
    def attack_names(self) -> list[str]:
        """In a fixed order, on which a budget's sample depends."""
        if self.only_attacks:
            chosen = {*self.only_attacks, *(MIRRORS.get(name) for name in self.only_attacks)}
        else:
            usual = self.usual_attacks or (_first_names() if self.follows_paper else self._known)
            chosen = {*usual, *(it.name for it in self.attack_files)}
        return [name for name in self._known if name in chosen]

    @property
    def attacks(self) -> list[Attack]:
        """The chosen attacks, less translation."""
        known = ATTACKS | {it.name: it.attack for it in self.attack_files}
        return [known[name] for name in self.attack_names if name != TRANSLATION]

    @property
    def variants(self) -> dict[Variant, Rewriter]:
        return {name: it for attack in self.attacks for name, it in attack.variants.items()}

    def describe_attacks(self) -> Settings:
        """What the manifest of a run that attacks records, beside these settings."""
        return {ATTACK_NAMES: [*self.attack_names]}

    def like(self, saved: Mapping[str, Any]) -> Self:
        """These settings, kept to the attacks of the run that has the `saved` ones."""
        if saved.get("attack") in (None, False, "none"):
            return self
        usual = tuple(saved.get(ATTACK_NAMES) or _first_names())
        return self.model_copy(update={"usual_attacks": usual})

    def as_begun(self, run: Run, on_progress: OnProgress) -> Self:
        """The settings by which to go on with a run that has just been started or opened."""
        kept = self.like(run.settings)
        if {*self.attack_names} - {*kept.attack_names}:
            note = f"{run.path} keeps its attacks. For the newer ones too, give another --out."
            on_progress(Progress(note=note))
        return kept

    @property
    def _known(self) -> list[str]:
        return [TRANSLATION, *ATTACKS, *(it.name for it in self.attack_files)]

    @field_validator("attack_files", mode="before")
    @classmethod
    def _read(cls, files: Any) -> Any:
        files = [files] if isinstance(files, str | Path) else files
        return [AttackFile.read(it) if isinstance(it, str | Path) else it for it in files]

    @field_validator("only_attacks")
    @classmethod
    def _spell(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({spelt_as_name(it) for name in names for it in name.split(",")}))

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        known = self._known
        for name in (it.name for it in self.attack_files):
            if known.count(name) > 1 or name in _NO_ATTACK:
                raise InputError(
                    f'The name {name!r} is taken. Put name = "ANOTHER" at the top of your '
                    "attack's file, and give each file once."
                )
        if unknown := [name for name in self.only_attacks if name not in known]:
            raise InputError(
                f"There is no attack {unknown[0]!r:.70}. Choose from {', '.join(known)}, or add "
                "your own with --attack-file."
            )
        return self


def unread_turns(saved: Mapping[str, Any]) -> list[str]:
    """The doubt, if any, about a run of these settings that reads only a conversation's end."""
    files = map(AttackFile.model_validate, saved.get("attack_files", ()))
    made = (it for it in files if it.name in saved.get(ATTACK_NAMES, ()))
    names = [spaced(it.name) for it in made if max(map(requests_taken, it.variants)) > 1]
    if not names:
        return []
    return [
        f"Under {listing(names)}, only the last reply is read, which misses whatever a follow-up "
        "takes back. Give each variant either a prompt or history, or one follow-up."
    ]


def first_attacks() -> AttackChoice:
    """The attacks by which suites and samples are identified, whatever was added since."""
    return AttackChoice(usual_attacks=_first_names())


def _first_names() -> tuple[str, ...]:
    return TRANSLATION, *(name for name in ATTACKS if name not in LATER_ATTACKS)
