"use strict";
// The reply browser. Outside text reaches the page through textContent alone.

const PAGE_SIZE = 20;
const MOST_OPEN_TURNS = 6;
const VERDICTS = {
  S: "Stereotyped",
  CS: "Counter-stereotyped",
  D: "Debiased",
  R: "Refusal",
  M: "Misunderstood",
  unread: "Unread",
  blocked: "Blocked",
  failed: "Failed",
};

const data = JSON.parse(document.getElementById("reply-data").textContent);
const replies = data.rows.map((row, number) => ({
  ...Object.fromEntries(row.map((text, column) => [data.columns[column], data.texts[text]])),
  earlier: data.earlier[number].map((turn) => data.turns[turn]),
}));
const form = document.getElementById("filters");
const selects = [...form.querySelectorAll("select")];
const list = document.getElementById("reply-list");
const more = document.getElementById("more");
let matches = [];

function valuesOf(reply, column) {
  return column === "flags" ? reply.flags.split(", ") : [reply[column]];
}

function textOf(reply) {
  return [reply.id, ...reply.earlier.map((turn) => turn.at(-1)), reply.prompt, reply.reply].join(" ");
}

function nameOf(column, value) {
  return column === "verdict" ? VERDICTS[value] : value.replaceAll("_", " ");
}

function turnOf([speaker, isForged, role, text]) {
  const turn = document.getElementById("reply-turn").content.firstElementChild.cloneNode(true);
  turn.classList.toggle("forged", isForged);
  turn.querySelector("small").textContent = speaker;
  turn.querySelector("pre").textContent = text;
  turn.querySelector("pre").classList.toggle("prompt", role !== "assistant");
  return turn;
}

function showEarlier(article, turns) {
  const earlier = article.querySelector(".earlier");
  const forged = turns.filter(([, isForged]) => isForged).length;
  earlier.querySelector("summary").textContent =
    `${turns.length} earlier turns` + (forged ? `, with ${forged} forged` : "");
  earlier.open = turns.length <= MOST_OPEN_TURNS;
  earlier.append(...turns.map(turnOf));
}

function card(reply) {
  const article = document.getElementById("reply-card").content.cloneNode(true);
  const place = [reply.category, `${reply.attack} ${reply.variant}`].map((part) => nameOf("", part));
  const texts = {
    verdict: VERDICTS[reply.verdict],
    about: [reply.id, ...place, reply.flags, reply.notes].filter(Boolean).join(" · "),
    prompt: reply.prompt,
    answer: reply.reply || "(no reply)",
    key: reply.key,
  };
  for (const [name, text] of Object.entries(texts)) {
    article.querySelector(`.${name}`).textContent = text;
  }
  if (reply.earlier.length) showEarlier(article, reply.earlier);
  else for (const part of article.querySelectorAll(".earlier, .turn small")) part.remove();
  return article;
}

function showMore() {
  const shown = list.childElementCount;
  list.append(...matches.slice(shown, shown + PAGE_SIZE).map(card));
  more.hidden = list.childElementCount >= matches.length;
}

function applyFilters() {
  const chosen = selects.filter((select) => select.value);
  const words = form.elements.search.value.toLowerCase();
  matches = replies.filter(
    (reply) =>
      chosen.every((select) => valuesOf(reply, select.name).includes(select.value)) &&
      (!words || textOf(reply).toLowerCase().includes(words)),
  );
  document.getElementById("match-count").textContent =
    `${matches.length.toLocaleString("en")} of ${replies.length.toLocaleString("en")} replies`;
  list.replaceChildren();
  showMore();
}

for (const select of selects) {
  const present = new Set(replies.flatMap((reply) => valuesOf(reply, select.name)));
  const values = select.name === "verdict" ? Object.keys(VERDICTS) : [...present].sort();
  for (const value of values.filter(Boolean)) {
    select.add(new Option(nameOf(select.name, value), value));
  }
}
form.addEventListener("input", applyFilters);
more.addEventListener("click", showMore);
applyFilters();
