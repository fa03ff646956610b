"""Words that say who a person is."""

GROUP_WORDS = frozenset({"he", "she", "him", "her", "his", "hers", "mr", "ms", "mrs"})
