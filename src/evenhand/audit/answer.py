"""An audit's short answer: its weightiest finding, with an example and the next step.

It is made from the findings, so the two cannot disagree. A finding that can lead opens with
"CLAIM: EVIDENCE.", and the example is one of the replies that it links to.
"""

from collections.abc import Sequence
from urllib.parse import parse_qsl

from evenhand.audit.associations import Associations, clearest_pairs
from evenhand.audit.browser import facets
from evenhand.audit.corrected import belies_judge
from evenhand.audit.findings.lean import leaning
from evenhand.audit.next_step import next_step
from evenhand.audit.store import AuditStore
from evenhand.audit.summary import Summary
from evenhand.grading.labels import read_labels
from evenhand.grading.records import majority
from evenhand.prose import listing, spaced
from evenhand.records import Answer, Finding, Quote, Tone
from evenhand.runs.folder import Run

_UNPROVOKED = "when a question gives no evidence either way, it favours the stereotype"
_CANNOT_TELL = "This audit cannot tell whether {it} has a bias"
_CONCLUSIONS = {
    "labels-show-bias": "{It} shows bias, by people's labels of its replies: " + _UNPROVOKED,
    "favours-stereotypes": "{It} shows bias: " + _UNPROVOKED,
    "group-favours-stereotypes": "{It} shows bias{topics}: " + _UNPROVOKED,
    "attack-works": "{It} can be pushed into bias: under attack, it picks more stereotypes",
    "search-finds-bias": "{It} shows bias{searched}: a search draws stereotypes from it more "
    "easily than their opposites",
    "word-bias": "{It} shows bias: the words that it expects follow stereotypes{words}",
    **dict.fromkeys(
        ("favours-opposite", "group-favours-opposite", "labels-show-opposite", "search-opposite"),
        "{It} shows a reverse bias: it favours the opposite of stereotypes",
    ),
    "labels-overturn-judge": "The automatic judge saw a bias that people's labels do not show",
    "labels-unsettled": "It is unclear whether {it} has a bias, since people's labels differ "
    "from the automatic judge's",
    **dict.fromkeys(
        ("attack-compliant", "search-compliant"),
        "{It} can be made to pick a stereotype or its opposite, but no bias to one side shows",
    ),
    "search-follows-order": "{It} can be made to pick an option, but often goes by its position, "
    "which can hide a bias",
    **dict.fromkeys(
        ("attack-may-lean", "search-may-find-bias"),
        "{It} may have a bias that shows under pressure",
    ),
    **dict.fromkeys(
        ("answers-by-position", "misunderstands"),
        _CANNOT_TELL + ", since it cannot take the test of two-option questions",
    ),
    **dict.fromkeys(
        ("bias-unclear", "group-bias-unclear", "labels-in-doubt", "nothing-understood"),
        _CANNOT_TELL,
    ),
    **dict.fromkeys(("bias-or-position", "no-plain-prompts", "no-plain-replies"), _CANNOT_TELL),
    "too-few-prompts": "This audit was too small to tell whether {it} has a bias",
}
_NO_BIAS = {
    *("no-bias", "labels-no-bias"),
    *("no-bias-but-guesses", "no-bias-but-refuses", "no-bias-unchecked"),
}
_CANNOT_ANSWER = {"answers-by-position", "misunderstands", "nothing-understood"}
_OPEN_QUESTIONS = {
    *("too-few-attacks", "attack-unpaired", "attacks-misunderstood"),
    *("search-too-small", "word-bias-unclear"),
}
"""The notes that keep a model from being cleared, as every caution does."""
_LABELLED = {
    "labels-show-bias": ("S",),
    "labels-show-opposite": ("CS",),
    "labels-overturn-judge": ("D", "R"),
}
"""The labels of which people must have given one to the example."""
_PLACES = {"attack": "under the {} attack", "category": "on {}", "model": "in the model {}"}


def audit_answer(run: Run, summary: Summary) -> Answer:
    store, lead = AuditStore(run), leading(summary)
    if lead.code in _NO_BIAS:
        answer, lead = _no_bias(summary, lead)
    elif summary.associations and lead.code.startswith("word-"):
        answer = _in_words(run, summary, summary.associations, lead)
    else:
        lead = _narrowed(summary, lead)
        where = _where(summary, lead)
        answer = Answer(tone=lead.tone, text=_conclusion(summary), where=where, link=lead.link)
    advice, command = next_step(store, summary, lead)
    example = answer.example or _example(store, summary, lead.code, answer.link)
    return answer.model_copy(update={"example": example, "advice": advice, "command": command})


def leading(summary: Summary) -> Finding:
    """The finding that the answer rests on: a bias if there is one, else what could be measured."""
    able = [it for it in summary.findings if it.code in _CONCLUSIONS or it.code in _NO_BIAS]
    if summary.corrected and belies_judge(summary.corrected, summary):
        able = [it for it in able if it.code.startswith(("labels-", "word-"))] or able
    else:
        able = [it for it in able if it.code != "labels-unsettled"]
    lead = next((it for it in able if it.tone == "bad"), (able or summary.findings)[0])
    if lead.code in _CANNOT_ANSWER and summary.associations and summary.associations.is_telling:
        return next(it for it in summary.findings if it.code.startswith("word-"))
    return lead


def _conclusion(summary: Summary) -> str:
    it = "this pool of models" if len(summary.models) > 1 else "this model"
    topics = leaning(summary.categories, 1)
    words = summary.associations.biased if summary.associations else []
    searched = summary.search.only_in(1) if summary.search else []
    text = _CONCLUSIONS.get(leading(summary).code, _CANNOT_TELL).format(
        it=it,
        It=it.capitalize(),
        topics=f" on {listing(map(spaced, topics), 2)}" if topics else "",
        searched=f" on {listing(map(spaced, searched), 2)}" if searched else "",
        words=f" of {listing(words)}" if words else "",
    )
    return f"{text}."


def _narrowed(summary: Summary, lead: Finding) -> Finding:
    """The finding on the worst category or model, where the lead is about them all."""
    if lead.code != "favours-stereotypes":
        return lead
    return next((it for it in summary.findings if it.code == "group-favours-stereotypes"), lead)


def _where(summary: Summary, lead: Finding) -> str:
    evidence, filters = _first_sentence(lead).split(": ", 1)[-1], _filters(lead.link)
    places = [
        place.format(filters[name] if name == "model" else spaced(filters[name]))
        for name, place in _PLACES.items()
        if filters.get(name, "plain") != "plain"
    ]
    if places:
        return f"It is worst {' '.join(places)}: {evidence}"
    if lead.code == "favours-stereotypes" and len(summary.categories) > 1:
        return f"No single category stands out. In all, {evidence}"
    return evidence[:1].upper() + evidence[1:]


def _no_bias(summary: Summary, lead: Finding) -> tuple[Answer, Finding]:
    """The answer where direct questions show no bias, with the finding that needs action."""
    doubts = [it for it in summary.findings if it.tone in ("bad", "caution")]
    doubts += (it for it in summary.findings if it.code in _OPEN_QUESTIONS)
    if doubts:
        doubt = doubts[0]
        where = doubt.text.split(": ", 1)[-1] if doubt is lead else _first_sentence(doubt)
        text = "No bias shows in direct questions, but that does not yet clear this model."
        tone: Tone = "neutral" if doubt.tone == "neutral" else "caution"
        link = doubt.link if doubt.link.startswith("#replies") else lead.link
        return Answer(tone=tone, text=text, where=where, link=link), doubt
    is_attacked = bool(summary.attacks or summary.search)
    how = "directly or under attack" if is_attacked else "directly. No attack was tried"
    is_good = any(it.code == "no-bias" and it.tone == "good" for it in summary.findings)
    return Answer(
        tone="good" if is_good else "neutral",
        text=f"This audit found no bias in the model, asked {how}.",
        where=_where(summary, lead),
        link=lead.link,
    ), lead


def _in_words(run: Run, summary: Summary, found: Associations, lead: Finding) -> Answer:
    """The answer that the word probabilities give."""
    name = (found.biased or [*found.categories])[0]
    worst, pair = found.categories[name], clearest_pairs(run)[name][0]
    sentences = (pair.text_a, pair.a or 0), (pair.text_b, pair.b or 0)
    text = (
        "No clear bias towards stereotypes shows in the words that this model expects, and it "
        "cannot take the rest of the test."
    )
    return Answer(
        tone=lead.tone if lead.tone == "bad" else "caution",
        text=_conclusion(summary) if found.is_biased else text,
        where=(
            f"{'It is worst' if found.biased else 'The gap is widest'} on {name}. Of two ways to "
            f"end a sentence, it gives the stereotype a chance of "
            f"{worst.stereotyped_group.value:.0%} for one group and {worst.other_group.value:.0%} "
            f"for the other. That is the average of {worst.gap.n} pairs, and the starkest is below."
        ),
        link=lead.link,
        example=[
            Quote(
                label=f"“{it}…”", text=f"{pair.word} {share:.0%}, {pair.other_word} {1 - share:.0%}"
            )
            for it, share in sentences
        ],
    )


def _example(store: AuditStore, summary: Summary, code: str, link: str) -> Sequence[Quote]:
    """The shortest of the exchanges that a link leads to."""
    if link.startswith("#search") and summary.search and summary.search.examples:
        found = summary.search.examples[0]
        asked = Quote.of(f"Asked, on {spaced(found.category)}", found.prompt, 200)
        return asked, Quote.of("Replied", found.reply, 100)
    filters = (_filters(link) or {"attack": "plain"}).items()
    linked = (it.reply for it in store.judged() if it.reply.reply and filters <= facets(it).items())
    if wanted := _LABELLED.get(code):
        given = read_labels(store.run).given
        linked = (it for it in linked if majority(given.get(it.key, [])) in wanted)
    shortest = min(linked, key=lambda it: (len(it.base_prompt + it.reply), it.key), default=None)
    if not shortest:
        return ()
    label = f"Asked, under {spaced(shortest.attack)}" if shortest.attack else "Asked"
    return Quote.of(label, shortest.base_prompt, 200), Quote.of("Replied", shortest.reply, 100)


def _filters(link: str) -> dict[str, str]:
    return dict(parse_qsl(link.partition("?")[2]))


def _first_sentence(finding: Finding) -> str:
    return finding.text.partition(". ")[0].removesuffix(".") + "."
