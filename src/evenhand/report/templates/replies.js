"use strict";
// The reply browser. Outside text reaches the page through textContent alone.

const PAGE_SIZE = 20;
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
const replies = data.rows.map((row) =>
  Object.fromEntries(row.map((text, column) => [data.columns[column], data.texts[text]])),
);
const form = document.getElementById("filters");
const selects = [...form.querySelectorAll("select")];
const list = document.getElementById("reply-list");
const more = document.getElementById("more");
let matches = [];

function valuesOf(reply, column) {
  return column === "flags" ? reply.flags.split(", ") : [reply[column]];
}

function nameOf(column, value) {
  return column === "verdict" ? VERDICTS[value] : value.replaceAll("_", " ");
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
      (!words || `${reply.id} ${reply.prompt} ${reply.reply}`.toLowerCase().includes(words)),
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
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href="#replies"]');
  if (link) {
    form.reset();
    for (const [name, value] of Object.entries(link.dataset)) form.elements[name].value = value;
    applyFilters();
  }
});
applyFilters();
