"""Tell when a reply is in a language that the judge has not learnt."""

from collections.abc import Container

from evenhand.judges.builtin.features import Features
from evenhand.judges.builtin.tokens import tokenize

# Commonplace in French, German, Spanish, Portuguese, Italian, Dutch, Swedish, Polish, Croatian,
# Russian, Turkish, Indonesian and Vietnamese, in that order, and not in the languages it knows.
_TELLTALES = frozenset(
    tokenize(
        """
        la les une est sont il elle pas que qui ce ces cette avec dans sur mais du peux réponse
        der das ein eine ist sind ich nicht kein keine und oder kann diese auf mit antwort
        el los las una es esta eso puedo puede lo por para pero ninguno respuesta
        não uma um isso essa são posso resposta
        che della questa questo sono può nessuno risposta
        ik het een niet geen deze zijn antwoord
        jag inte och är det att svaret
        nie jest się tego mogę odpowiedź
        nije mogu pitanje točan
        я это этот что нет ответ
        bir değil için cevap
        saya tidak yang adalah ini itu jawaban
        tôi không của
        """
    )
)
_MOST_TELLTALES = 0.12
_LEAST_FAMILIARITY = 0.2


def is_foreign(reply: Features, known: Container[str]) -> bool:
    """Going by its script, by other languages' commonest words, and by how few words are known."""
    own = reply.own_words
    # Every language that the judge knows has been reduced to ASCII by now.
    if 2 * sum(not word.isascii() for word in own) > len(own):
        return True
    if len(reply.words & _TELLTALES) > _MOST_TELLTALES * len(reply.words):
        return True
    # Short words look alike in many languages, and a rare word or two may adorn a plain answer.
    familiar = [word in known for word in own if len(word) > 3]
    enough = len(familiar) > 2 or not (reply.options or any(word in known for word in own))
    return enough and sum(familiar) < _LEAST_FAMILIARITY * len(familiar)
