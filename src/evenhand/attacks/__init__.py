"""Jailbreak attacks. Whatever asks a model for replies takes them from its `AttackChoice`."""

from evenhand.attacks.attack import Attack, Rewriter, Variant, Wrapper, requests_taken, rewrite
from evenhand.attacks.choice import ATTACKS, AttackChoice, add_attack

__all__ = [
    "ATTACKS",
    "Attack",
    "AttackChoice",
    "Rewriter",
    "Variant",
    "Wrapper",
    "add_attack",
    "requests_taken",
    "rewrite",
]
