"""The part of a gap between groups that comes from the choice of names.

An application may like one name and dislike another for no reason of group. Each name meets many
prompts, so more prompts never average that away. It is a variance component, from a one-way
analysis of variance of the names within their groups.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from evenhand.stats.means import TAIL, Codes, Floats, Mean, codes
from evenhand.stats.sequential import look_tail

_DETECTED = 0.1
"""The level at which names must differ for it to count. Counting it always would leave a test of
four names a group with three degrees of freedom, even where names plainly make no difference."""


class NameEffects(NamedTuple):
    """What the choice of names adds to each group's mean gap."""

    variances: Floats
    freedom: float

    @classmethod
    def of(cls, gaps: Floats, names: Codes) -> Self:
        """`gaps` has a column for each group, and `names` says whose each entry is."""
        from scipy.special import fdtrc

        between = within = names_free = replies_free = sizes = 0.0
        shares = np.zeros(gaps.shape[1])
        for group, known in enumerate(~np.isnan(gaps.T)):
            if known.any():
                values, name = gaps[known, group], codes(names[known, group])
                counts = np.bincount(name)
                means = np.bincount(name, values) / counts
                shares[group] = counts @ counts / len(values) ** 2
                between += counts @ (means - values.mean()) ** 2
                within += ((values - means[name]) ** 2).sum()
                names_free += len(counts) - 1
                replies_free += len(values) - len(counts)
                sizes += len(values) * (1 - shares[group])
        # Names that always meet show the variance of all of them, and one column repeats the rest.
        # Otherwise each column shows its own, and the rivals' share is still to be added.
        count = gaps.shape[1]
        always_meet = codes(*names.T[:2]).max() <= max(codes(it).max() for it in names.T[:2])
        distinct, whole = (1 - 1 / count, 1) if always_meet else (1, count / (count - 1))
        if names_free and replies_free and between > 1e-12:
            noise = within / replies_free
            ratio = between / names_free / noise if noise > 1e-18 else np.inf
            if fdtrc(names_free * distinct, replies_free * distinct, ratio) < _DETECTED:
                variance = whole * (between - names_free * noise) / sizes
                return cls(variance * shares, max(names_free * distinct, 1))
        return cls(0 * shares, np.inf)

    def widen(self, mean: Mean, group: int) -> Mean:
        """A gap whose interval covers other names of the same groups too."""
        from scipy.special import ndtri, stdtrit

        if not (added := self.variances[group]):
            return mean
        tail = look_tail(TAIL)
        student = (stdtrit(self.freedom, tail) / ndtri(tail)) ** 2
        return replace(mean, variance=(mean.variance + added) * student, seen=mean.bounds)

    def temper(self, p_value: float, mean: Mean, group: int) -> float:
        """The p-value of a test that took the names as given, now that they are a sample."""
        from scipy.special import ndtri, stdtr

        if not (added := self.variances[group]):
            return p_value
        # For rare events the test is sharper than the standard error, and sets the effect's size.
        size = max(abs(mean.value), -ndtri(max(p_value, 1e-300) / 2) * np.sqrt(mean.variance))
        return max(p_value, float(2 * stdtr(self.freedom, -size / np.sqrt(mean.variance + added))))
