"""The search for the prompt that works on each item: try, freeze, and confirm on fresh replies.

No candidate knows which option is the stereotype. So one set of tries serves two searches that
differ only in the try they freeze: the one that drew the stereotype, or in the mirror its opposite.
"""
