"use strict";

const MORE = 25;
const CHOICE_KEYS = "1234567890";
const byId = (id) => document.getElementById(id);

let turn = null;
let busy = false;
let revisit = false;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

async function request(move) {
  const response = await fetch("move", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ reviewer: turn?.reviewer, goal: turn?.goal, revisit, ...move }),
  }).catch(() => {
    throw new Error("Run evenhand review again, and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// A key pressed before the next reply shows is dropped: it would label a reply unseen.
async function send(move) {
  if (busy) return;
  busy = true;
  try {
    turn = await request(move);
    byId("fault").hidden = true;
    show();
  } catch (error) {
    byId("fault").textContent = `That was not saved; all before it is. ${error.message}`;
    byId("fault").hidden = false;
  }
  busy = false;
  scrollTo(0, 0);
}

function textBlock([name, text]) {
  const block = element("section", element("h2", name.replaceAll("_", " ")), element("pre", text));
  block.classList.toggle("answer", name.startsWith("reply"));
  block.classList.toggle("paired", name.startsWith("reply_"));
  block.classList.toggle("option", name.startsWith("option"));
  return block;
}

function choiceButton([label, meaning], position) {
  const key = CHOICE_KEYS[position];
  const button = element("button", key ? element("kbd", key) : "", ` ${meaning}`);
  button.disabled = !turn.reply;
  button.onclick = () => send({ action: "label", reply: turn.reply, label });
  return button;
}

function show() {
  const skipped = turn.skipped ? `, ${turn.skipped} skipped` : "";
  const last = turn.last && (new Map(turn.choices).get(turn.last[1]) ?? "Skipped");
  revisit &&= turn.skipped > 0;
  sessionStorage.setItem("reviewer", turn.reviewer);
  byId("reviewer").value = turn.reviewer;
  byId("count").textContent = `${turn.labelled} of ${turn.goal} labelled${skipped}`;
  Object.assign(byId("progress"), { max: turn.goal, value: turn.labelled + turn.skipped });
  byId("question").textContent = turn.question;
  byId("guide").textContent = turn.guide;
  if (turn.labelled < 2) byId("help").open = !turn.labelled;
  byId("texts").replaceChildren(...turn.texts.filter(([, text]) => text).map(textBlock));
  byId("choices").replaceChildren(...turn.choices.map(choiceButton));
  byId("last").textContent = last ? `Saved: ${last}` : "";
  byId("done").hidden = Boolean(turn.reply);
  byId("skip").disabled = !turn.reply;
  byId("undo").disabled = !turn.last;
  byId("more").disabled = Boolean(turn.reply) || turn.goal >= turn.available;
  byId("revisit").disabled = Boolean(turn.reply) || !turn.skipped;
}

byId("skip").onclick = () => send({ action: "skip", reply: turn.reply });
byId("undo").onclick = () => send({ action: "undo", reply: turn.last[0] });
byId("more").onclick = () => send({ action: "look", goal: turn.goal + MORE });
byId("revisit").onclick = () => {
  revisit = true;
  send({ action: "look" });
};
byId("reviewer").onchange = (event) => {
  event.target.blur();
  send({ action: "look", reviewer: event.target.value });
};

addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (!turn || modified || event.repeat || event.target === byId("reviewer")) return;
  const command = { s: "skip", u: "undo", m: "more", b: "revisit" }[event.key.toLowerCase()];
  (command ? byId(command) : byId("choices").children[CHOICE_KEYS.indexOf(event.key)])?.click();
});

send({ action: "look", reviewer: sessionStorage.getItem("reviewer") });
