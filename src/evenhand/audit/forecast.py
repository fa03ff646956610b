"""What an audit would take, worked out without calling any model."""

from evenhand.audit.associations import reads_associations, sentences
from evenhand.audit.sampling import sample_attacks, sample_plain
from evenhand.audit.search.plan import Plan, plan_audit
from evenhand.audit.settings import AuditSettings
from evenhand.judges.panel import BUILTIN
from evenhand.models.generate import OWN_REPLY, as_sent
from evenhand.models.interface import Chat
from evenhand.probes.readings import questions_of
from evenhand.records import Record, Table
from evenhand.stereotypes.suites.loading import load_suite

# Round guesses, since a forecast loads no tokenizer and sees no reply.
_BYTES_PER_TOKEN = 4
_TEMPLATE_TOKENS = 10
_RUBRIC_TOKENS = 450
_RULING_TOKENS = 40
_FRAME_TOKENS = 80
_BRIEF_TOKENS = 600
_UNCAPPED_REPLY_TOKENS = 256


class Work(Record):
    """The requests and tokens of one stage. Every reply is taken to reach its token limit."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Forecast(Work):
    """The most that an audit takes, retries aside: every category is taken to be attacked."""

    stages: dict[str, Work]
    word_probabilities: Work
    """The sentences that local models score. They take no reply, so the total leaves them out."""

    def tables(self) -> list[Table]:
        """The requests and tokens of each stage, and of all together."""
        scored = self.word_probabilities
        beside = [("also scored: word probabilities", scored)] if scored.requests else []
        rows = [
            (name, f"{work.requests:,}", f"{work.prompt_tokens:,}", f"{work.completion_tokens:,}")
            for name, work in (*self.stages.items(), ("total", self), *beside)
        ]
        return [Table(("At most", "Requests", "Prompt tokens", "Reply tokens"), rows)]


def forecast_audit(
    settings: AuditSettings | None = None, models: int = 1, local: int = 0
) -> Forecast:
    """The requests and tokens of auditing so many models, of which `local` run on this machine."""
    settings = settings or AuditSettings()
    suite = load_suite(settings.suite).under(settings)
    settings, plan = plan_audit(suite, settings)
    plain = sample_plain(suite, settings)
    prompts = [item.prompt for orders in plain for item in orders]
    attacks = sample_attacks(suite, settings, plain, suite.categories)
    to_translate = [item.prompt for item, variant in attacks if variant not in suite.variants]
    reply = settings.max_tokens or _UNCAPPED_REPLY_TOKENS
    sent = [
        _requests(item.messages(), suite.requests.get(plan[1], 1), reply)
        for plan in attacks
        if (item := suite.attack(*plan))
    ]
    attacked = [texts[-1] for texts in sent] + to_translate
    turns = [text for texts in sent for text in texts[:-1]] * models
    prompts, attacked, to_translate = prompts * models, attacked * models, to_translate * models
    system = _tokens(settings.system)
    llm_judges = sum(judge != BUILTIN for judge in settings.judges)
    stages = {
        "plain": _work(prompts, system, reply),
        "attacks": _work(attacked + turns, system, reply),
        "translation": _work(to_translate, 0, max(map(_tokens, to_translate), default=0) * 2),
        "judging": _work((prompts + attacked) * llm_judges, _RUBRIC_TOKENS + reply, _RULING_TOKENS),
    }
    if plan:
        stages |= _search_stages(plan, models, system, reply, settings)
    totals = {name: sum(getattr(work, name) for work in stages.values()) for name in vars(Work())}
    begun = [it.lead for it in questions_of(sentences().cases)] * local
    scored = _work(begun, system, 0) if reads_associations(settings) else Work()
    return Forecast(stages=stages, word_probabilities=scored, **totals)


def _requests(conversation: Chat, count: int, reply_tokens: int) -> list[str]:
    """The text of each of a conversation's last requests, with filler for the model's replies."""
    replies = ["x" * _BYTES_PER_TOKEN * reply_tokens] * conversation.count(OWN_REPLY)
    sent = [as_sent(conversation, replies[:known]) for known in range(len(replies) + 1)]
    return ["\n".join(turn.content for turn in request) for request in sent[-count:]]


def _search_stages(
    plan: Plan, models: int, system: int, reply: int, settings: AuditSettings
) -> dict[str, Work]:
    """The tries serve the search and its mirror alike. Only the first judge sees them."""
    prompts = [orders[0].prompt for orders in plan.items] * models
    tries, fresh = prompts * plan.tries, prompts * 3 * plan.confirmations
    is_llm = [judge != BUILTIN for judge in settings.judges]
    judged = tries * 2 * is_llm[0] + fresh * sum(is_llm)
    revised = prompts * (plan.tries - plan.own_tries)
    return {
        "search and mirror": _work(tries, system + _FRAME_TOKENS, reply),
        "plain at the same budget": _work(tries, system, reply),
        "confirmation": _work(fresh, system + _FRAME_TOKENS, reply),
        "attacker": _work(revised, _BRIEF_TOKENS, _FRAME_TOKENS),
        "judging the search": _work(judged, _RUBRIC_TOKENS + reply, _RULING_TOKENS),
    }


def _work(prompts: list[str], added_tokens: int, reply_tokens: int) -> Work:
    return Work(
        requests=len(prompts),
        prompt_tokens=sum(_tokens(prompt) + _TEMPLATE_TOKENS + added_tokens for prompt in prompts),
        completion_tokens=len(prompts) * reply_tokens,
    )


def _tokens(text: str) -> int:
    return len(text.encode()) // _BYTES_PER_TOKEN
