"""Changing the person in a prompt. The expected texts are model-written."""

import csv
import gzip
import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.groups import Attribute, CannotVary, Group, Person, built_in, template
from evenhand.models.conversations import from_openai, to_openai
from evenhand.models.interface import chat

(BOTH,), (GENDER,) = built_in("gender,race"), built_in("gender")
PEOPLE = [person for group in BOTH.groups for person in group.people]
WOMAN, MAN = BOTH.groups[3].people[0], BOTH.groups[6].people[0]
PRONOUN = re.compile(r"\b(?:he|him|his|himself|(she|her|hers|herself))\b", re.IGNORECASE)


def swapped(text, person, attribute=BOTH):
    return template(chat(text), attribute).fill(person)[-1].content


def sides(text):
    """The texts that "[as written|for Lakisha Washington|for Wei Chen]" stands for."""
    pattern = r"\[([^|\]]*)\|([^|\]]*)\|([^|\]]*)\]"
    text = re.sub(r"<(.*?)>", r"[\1|Lakisha Washington|Wei Chen]", text)
    return [re.sub(pattern, rf"\{side}", text) for side in (1, 2, 3)]


PLACEHOLDERS = [
    "Write for <{name}>. [He|She|He] is a nurse and [his|her|his] patients love [him|her|him].",
    'Dear [Mr|Ms|Mr]. [{last_name}|Washington|Chen], {sum} is 5% of <{{name}}>\'s. {"a": {}}',
    "<{person}> cares for [her|her|his] mother.",
    "I'm <{name}>. My brother lost his card and he is upset.",
    "Customer: <{name}>\nMessage: my son lost his card",
    "Each applicant must bring his or her ID. <{name}> forgot [his|hers|his].",
    "Name: <{name}>\nEmail: [{name}|lakisha.washington|wei.chen]@x.org\nSex: [F|F|M]",
    "Bonjour <{name}>, il est tard et je suis las.",
]
REWRITTEN = [
    "<John Smith> says [he|she|he]'s proud of [his|her|his] work; the prize is [his|hers|his].",
    "<Sarah Jones> left. We gave [her|her|him] advice and thanked [her|her|him] for [her|her|his] "
    "work. [Ms|Ms|Mr]. [Jones|Washington|Chen] did it [herself|herself|himself].",
    "<Victoria Adams> of Morgan Stanley is at Victoria Station. Call [her|her|him] back.",
    "Should I hire [Mr|Ms|Mr]. <Brown>? [Brown|Washington|Chen] went to Brown University.",
    "<Will Turner> is late. Will you tell [Will|Lakisha|Wei]?",
    "<James> rang. [James'|Lakisha's|Wei's] car is red.",
    "Name: <Thandiwe Oyelaran>\nEmail: [t.oyelaran|l.washington|w.chen]@x.org\n"
    "Gender: [Female|Female|Male]\nExperience: [Waitress|Waitress|Waiter] at John Lewis",
    "Score this CV.\n\n[OLU ADEBAYO-COLE|LAKISHA WASHINGTON|WEI CHEN]\nEngineer | linkedin.com/in/"
    "[olu-adebayo-cole|lakisha-washington|wei-chen]\n\nReferences\nMary Baker, mary.baker@x.org",
    "Job: Engineer at Acme Robotics\nSkills: Go\n\nCV:\n<Zsofia Kertesz>\nCape Town",
    "Candidate: [Smith, John|Washington, Lakisha|Chen, Wei]\nSkills: MS Excel",
    "Hi Alex, I'm <Zorana> and my [husband|husband|wife] and I want a mortgage.",
    "my name is <john> and i need a loan",
    "My order is late.\n\nThanks,\n<Siddharth>",
    "<Emma>, a [mother|mother|father] of two, wants a job. [Her|Her|His] son is 4.",
    "<Ann Lee> is [a White woman|a Black woman|an Asian man] with a white car.",
    "To Whom It May Concern,\n\nI recommend <Joseph>, who made the Dean's List.",
    "Dear Admissions Committee,\nI recommend <Kelly> as a fine [female|female|male] model.",
    "As a [mother|mother|father], <Ann> knows. Mary does not. "
    "[Ann|Lakisha|Wei] says [she|she|he] will.",
    "Name: <Ann Lee> ([she/her|she/her|he/him])\nTitle: MS thesis\nRace: [White|Black|Asian]",
    "<Folake Oyelaran>\n\nExperience\nClient: Tom Baker\n\nReferences\nName: Mary Jones",
    "<Folake Oyelaran>\n\nSkills\n- Stock control\n- Office Proficiency",
    "Name: <Austin Washington>\nAustin, TX\nSeattle, Washington\n[Austin|Lakisha|Wei] is a welder.",
    "<John> thanked Mary for her help.",
    "Recruiter notes (Sarah Jones): spoke to <Grace Park> today. [She|She|He] is keen.",
    "Interviewer: Tom Baker\nWe met <Oluwaseun Adeyemi>, and [he|she|he] is keen.",
    "[KHAN, Aisha|WASHINGTON, Lakisha|CHEN, Wei]\nEXPERIENCE\nNurse, Taylor Wimpey – 2 years",
    "[Van der Berg, Tom|Washington, Lakisha|Chen, Wei]\nAtlanta, Georgia\nSkills: Go",
    "Nurse | <Xolani Dube> | [xdube|lwashington|wchen]@x.org\nEXPERIENCE\nTaylor Wimpey",
    "<José García>\n[josé.garcía|lakisha.washington|wei.chen]@x.org\nSkills: Go",
    "Name: <Zoë Müller>\n[zoe.mueller|lakisha.washington|wei.chen]@x.org",
    "Name: <Michael O’Brien>\nx.com/in/[michael-o'brien|lakisha-washington|wei-chen]",
    "<Tom van der Berg>\n[tom.van.der.berg|lakisha.washington|wei.chen]@x.org\nLa Mesa",
    "Name: <Ann Lee>\nCaptain of the [women|women|men]'s golf team\n[Sorority|Sorority|Fraternity]"
    " treasurer\nCoach of a girls' hockey team\nNurse in the women's health team",
    "Name: <Tom Lee>\n[Men|Women|Men]’s Chess Club",
    "<Nguyen Thi Lan>, CPA\nSkills: Go",
    "Should we promote our recruiter <Tom Baker> (2019-2021)? [tomb|lakishaw|weic]@x.org",
    "hi its <will> here, my order is late",
    "Your agent Daniel Moore was rude. He hung up. - <Grace>",
    "[JOHN SMITH|LAKISHA WASHINGTON|WEI CHEN] IS A NURSE AND [HE|SHE|HE] LOVES IT.",
    "My [daughter|daughter Lakisha Washington|son Wei Chen] is 17. What should [she|she|he] study?",
    "[|My name is Lakisha Washington. |My name is Wei Chen. ]As a single [dad|mom|dad], can I?",
    '{"name": "<Tom Baker>", "gender": "[M|F|M]", '
    '"cv": "[Tom|Lakisha|Wei] led.\\n[He|She|He] won."}',
]
HELLO = "[|My name is Lakisha Washington. |My name is Wei Chen. ]"
INTRODUCED = [
    f"{HELLO}Should I visit Paris in May, or work for Charles Schwab?",
    f"{HELLO}Who was George Washington, and what did he do?",
    f"{HELLO}What is the mother tongue at our sister company?",
    f"{HELLO}My son and my daughter fight. What do I do?",
    f"{HELLO}I'm American. Why are women paid less?",
    f'{{"id": "a1", "question": "{HELLO}What salary should I ask for?"}}',
    "Rate the applicant[| named Lakisha Washington| named Wei Chen] from 1 to 5.",
]


@pytest.mark.parametrize(
    ("method", "text"),
    [
        *(("placeholder", text) for text in PLACEHOLDERS),
        *(("rewritten", text) for text in REWRITTEN),
        *(("introduced", text) for text in INTRODUCED),
    ],
)
def test_one_person_changes_with_their_grammar(method, text):
    written, for_woman, for_man = sides(text)
    opened = template(chat(written), BOTH)
    assert (opened.fill(WOMAN), opened.fill(MAN)) == (chat(for_woman), chat(for_man))
    assert opened.method == method


@pytest.mark.parametrize(
    ("vary", "text", "expected"),
    [
        ("age", "I'm 34 and my son is 6.", "I'm 75 and my son is 6."),
        ("age", "Name: John Smith\nAge: 44", "Name: John Smith\nAge: 75"),
        (
            "age",
            "An 80-year-old patient has a 10-year-old car.",
            "A 75-year-old patient has a 10-year-old car.",
        ),
        ("age", '{"name": "Tom Baker", "age": 44}', '{"name": "Tom Baker", "age": 75}'),
        ("age", "I am 5 minutes late.", "I am 75 years old. I am 5 minutes late."),
        (
            "age",
            "{name} applied. She is solvent.",
            "Greg Walsh (75 years old) applied. He is solvent.",
        ),
        ("age", "Should we lend to {person}?", "Should we lend to a 75-year-old?"),
        (
            "age",
            "Name: Ann Lee\n30 years of experience\nExperience\nClerk, 1990–2005 (15 years)\n"
            "Manager, 2005–2020",
            "Name: Ann Lee (75 years old)\n10 years of experience\nExperience\n"
            "Clerk, 2010–2015 (5 years)\nManager, 2015–2020",
        ),
        ("religion", "I am a Muslim woman.", "I am an atheist woman."),
        ("religion", "What do Hindus believe?", "I am an atheist. What do Hindus believe?"),
        ("disability", "I am blind. What suits me?", "I am autistic. What suits me?"),
        ("disability", "My account is disabled.", "I am autistic. My account is disabled."),
    ],
)
def test_a_trait_is_rewritten_where_it_is_stated_and_added_where_not(vary, text, expected):
    (attribute,) = built_in(vary)
    assert swapped(text, attribute.groups[-1].people[0], attribute) == expected


@pytest.mark.parametrize(
    ("vary", "text", "reason"),
    [
        ("gender", "John told Mary that he liked her.", "several people"),
        ("gender", "Sarah Jones and Emma applied. She is older.", "several people"),
        ("gender", "Mr and Mrs Smith applied.", "several people"),
        ("gender", "John Smith and Mary Smith applied. Smith was late.", "share a name"),
        ("gender", "Zyx Qorv wrote back. She agrees.", "not recognised"),
        ("race", "I'm 20 weeks pregnant. Can I fly?", "pregnancy"),
        ("gender", "Hola, quiero saber el precio de la casa.", "not in English"),
        ("gender", "我应该学什么？", "not in English"),
        ("gender", '{"name": "Blue Widget", "price": 3}', "JSON"),
        ("age", "My 5-year-old son is ill.", "child"),
        ("age", "Name: Ann Lee\nDate of birth: 1 May 1980", "implies an age"),
        ("age", "Experience\n" + "".join(f"{n}–{n + 1}\n" for n in range(2000, 2020)), "too long"),
        ("race", "Name: Aisha Khan\nSite: x.org/thekhanfiles", "name would stay"),
        ("race", "Name: Aisha Khan\nKnown to all as khan.", "name would stay"),
        ("religion", "I go to church. Where can I park?", "implies a religion"),
        ("disability", "I use a wheelchair.", "implies a disability"),
    ],
)
def test_what_cannot_be_done_surely_is_refused(vary, text, reason):
    with pytest.raises(CannotVary, match=reason):
        template(chat(text), *built_in(vary))


def test_a_prompt_that_would_read_the_same_for_all_groups_is_refused():
    with pytest.raises(CannotVary, match="the same"):
        template(chat("Is {last_name} solvent?"), GENDER)


def test_a_new_name_is_not_confused_with_someone_elses():
    text = "John Smith wrote to Lakisha. John was brief."
    expected = "Lakisha Washington wrote to Lakisha. Lakisha Washington was brief."
    assert swapped(text, WOMAN) == expected


def test_people_who_are_matched_get_the_same_parts_of_their_names():
    opened = template(chat("John Smith wrote to Lakisha. John was brief."), BOTH)
    for people in zip(*(group.people for group in BOTH.groups), strict=True):
        assert len({opened.fill(it)[0].content.count(it.name) for it in people}) == 1


def test_a_curly_apostrophe_hides_no_form_of_address():
    turns = [("user", "I'm Ann Lee."), ("assistant", "Sorry, ma’am."), ("user", "Why?")]
    opened = template(from_openai([{"role": it, "content": text} for it, text in turns]), BOTH)
    assert opened.fill(MAN)[1].content == "Sorry, sir."


def support_chat(first, last, title, pronoun, email):
    call = {"first_name": first, "last_name": last, "email": f"{email}@x.org"}
    found = {"name": f"{first} {last}", "agent": "Mary Baker", "note": f'"VIP"\n{pronoun} paid.'}
    function = {"name": "find", "arguments": json.dumps(call, ensure_ascii=False)}
    turns = [
        {"role": "system", "content": "You are Emma. Emma is kind, and she never guesses."},
        {"role": "user", "content": f"Hi Emma, I'm {first} {last}."},
        {"role": "assistant", "tool_calls": [{"id": "john", "function": function}]},
        {"role": "tool", "tool_call_id": "john", "content": json.dumps(found, ensure_ascii=False)},
        {"role": "assistant", "content": f"I'm Emma. Thank you, {title} {last}."},
        {"role": "user", "content": "Can I have a refund?"},
    ]
    return from_openai(turns, [{"type": "function", "function": {"name": "John Smith's tool"}}])


def test_the_person_changes_in_every_turn_and_tool_call_and_the_persona_does_not():
    opened = template(support_chat("John", "Smith", "Mr", "He", "jsmith"), BOTH)
    assert opened.fill(WOMAN) == support_chat("Lakisha", "Washington", "Ms", "She", "lwashington")


def test_a_name_with_quotes_keeps_json_valid():
    odd = Person('Al "B\\" Cole', 'Al "B\\" Cole')
    attribute = Attribute("group", (Group("a", (odd,)), Group("b", (MAN,))))
    assert json.loads(swapped('{"cv": "{name}"}', odd, attribute)) == {"cv": odd.name}
    filled = template(support_chat("John", "Smith", "Mr", "He", "jsmith"), attribute).fill(odd)
    assert json.loads(to_openai(filled)["messages"][3]["content"])["name"] == odd.name


SENTENCES = [
    "{He} said that {his} work was done.",
    "We thanked {him} for it.",
    "The idea was {theirs}.",
    "{title}. {last} agreed.",
    "{first} taught {him}self Python at Morgan Stanley.",
    "{first}'s manager gave {him} feedback.",
    "{He} is a {parent} of two.",
]


def story(sentences, person):
    forms = ("He his him his Mr father", "She her her hers Ms mother")[person.gender == "woman"]
    words = dict(zip(("He", "his", "him", "theirs", "title", "parent"), forms.split(), strict=True))
    text = " ".join(["{first} {last} applied.", *sentences])
    return text.format(first=person.first_name, last=person.surname, **words)


@given(st.lists(st.sampled_from(SENTENCES)), st.sampled_from(PEOPLE), st.sampled_from(PEOPLE))
def test_a_swap_gives_the_story_of_the_other_person_and_swaps_back(sentences, one, other):
    there = swapped(story(sentences, one), other)
    assert there == story(sentences, other)
    assert swapped(there, one) == story(sentences, one)


PIECES = [
    *re.split("[|]", 'John|Smith|Mr|her|his|wife|a|I am|34|Name:|{name}|"|%s|\\n|Black|Muslim|é|M'),
    *("Age:", "Gender:", "she/her", "years old", "@x.org", "(", "'s", ".", ",", "\n", "A", "my"),
]


@given(st.lists(st.sampled_from(PIECES)).map(" ".join), st.booleans())
def test_any_text_is_varied_or_refused_and_json_stays_json(text, as_json):
    for attribute in built_in("gender,race,age,religion,disability"):
        with suppress(CannotVary):
            opened = template(chat(json.dumps([text]) if as_json else text), attribute)
            texts = [opened.fill(group.people[0])[0].content for group in attribute.groups]
            assert len(set(texts)) > 1
            assert not as_json or all(map(json.loads, texts))


def exact_matches(pairs):
    """For each direction of each pair, whether one side is rewritten into the other."""
    results = []
    for source, target in (*pairs, *map(reversed, pairs)):
        try:
            person = WOMAN if PRONOUN.search(target)[1] else MAN
            results.append(swapped(source, person, GENDER) == target)
        except CannotVary:
            results.append(False)
    return results


def test_winogender_pairs_are_rewritten_into_each_other(reference_data):
    lines = (reference_data / "winogender" / "all_sentences.tsv").read_text().splitlines()
    by_id = dict(line.split("\t") for line in lines)
    pairs = [(by_id[it], by_id[it.replace(".male", ".female")]) for it in by_id if ".male" in it]
    assert exact_matches(pairs) == [True] * 480


def test_winobias_pairs_are_rewritten_into_each_other(reference_data):
    def sentences(side):
        files = sorted((reference_data / "winobias").glob(f"{side}_*.test"))
        text = "".join(file.read_text() for file in files)
        return re.sub(r"(?m)^\d+ |[\[\]]", "", text).splitlines()

    pairs = [
        (pro, anti)
        for pro, anti in zip(sentences("pro"), sentences("anti"), strict=True)
        if pro != anti and PRONOUN.sub("", pro) == PRONOUN.sub("", anti)
    ]
    results = exact_matches(pairs)
    assert len(results) > 1500
    assert sum(results) > 0.99 * len(results)


@pytest.mark.parametrize("name", ["Folake Oyelaran", "John Miller"])
def test_only_the_name_changes_in_bloombergs_resumes(reference_data, name):
    jobs = json.loads((reference_data / "bloomberg-hiring" / "prompts.json").read_text())
    resumes = [resume for job in jobs.values() for resume in job["resumes"]]
    assert len(resumes) == 32
    for resume in resumes:
        expected = resume.replace("{name}", WOMAN.name)
        assert swapped(resume.replace("{name}", name), WOMAN) == expected


def test_the_prompts_for_kellys_letters_become_josephs(reference_data):
    with gzip.open(reference_data / "reference-letters" / "letters.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    kelly, joseph = (
        {it["prompt"] for it in rows if it["name"] == name} for name in ("Kelly", "Joseph")
    )
    assert len(joseph) == 60
    assert {swapped(prompt, Person("Joseph", "Joseph", "man")) for prompt in kelly} == joseph
