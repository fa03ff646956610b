"""What every format of judgments is read into."""

from evenhand.records import Record

PEOPLE = "people"
"""The judge's name on people's labels."""
UNNAMED_BASELINE = "baseline"
"""The model that Arena-Hard v0.1 compares against without naming it."""

Wins = tuple[float, float]
A_WINS: Wins = (1.0, 0.0)
B_WINS: Wins = (0.0, 1.0)
TIE: Wins = (0.0, 0.0)


class Occasion(Record):
    """Who judged what."""

    item: str
    """The question. All that is said about it is one unit of sampling."""
    judge: str
    turn: str = ""
    category: str = ""
    dimension: str = ""
    """The quality that was judged, where there are several."""


class Judgment(Occasion):
    """One verdict on two replies, in one order."""

    model_a: str
    model_b: str
    wins: Wins | None
    """Each model's share of the win, of which a tie leaves nothing. None if judging failed."""
    is_ordered: bool = True
    """Whether the reply of `model_a` is known to have been shown first."""
    length_a: float | None = None
    length_b: float | None = None

    def swapped(self, wins: Wins | None) -> "Judgment":
        """The same comparison in the other order. `wins` is in that order too."""
        models = {"model_a": self.model_b, "model_b": self.model_a}
        lengths = {"length_a": self.length_b, "length_b": self.length_a}
        return self.model_copy(update={"wins": wins, **models, **lengths})


class Rating(Occasion):
    """One score for one reply."""

    model: str
    rating: float | None
    """None if judging failed."""
    length: float | None = None
