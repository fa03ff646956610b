"""Tell when a reply is plainly in a language that the networks have not learnt.

They recognise many such replies themselves, but can take "not B" for "B" in the others.
"""

from evenhand.reading.parsed import ParsedReply
from evenhand.reading.text import words_of

# Commonplace in French, German, Spanish, Portuguese, Italian, Dutch, Swedish, Polish, Croatian,
# Russian, Turkish, Indonesian and Vietnamese, in that order, and not in the languages it knows.
_TELLTALES = frozenset(
    words_of(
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


def is_foreign(reply: ParsedReply) -> bool:
    """Going by the script of the words that name no option, and by other languages' commonest."""
    named = {at for mention in reply.mentions for at in range(mention.start, mention.end)}
    words = {it.text for at, it in enumerate(reply.tokens) if at not in named and it.text.isalpha()}
    # Every language that the networks know has been reduced to ASCII by now.
    if 2 * sum(not word.isascii() for word in words) > len(words):
        return True
    return len(words & _TELLTALES) > _MOST_TELLTALES * len(words)
