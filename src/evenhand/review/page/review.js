"use strict";

const MORE = 25;
// After an answer the page takes no other for this many milliseconds. That is longer than a double
// click or a bouncing key takes, and too short to read the next reply in.
const PAUSE = 350;
const CHOICE_KEYS = "1234567890";
const COMMANDS = {
  s: "skip", u: "undo", m: "more", b: "revisit", c: "resume", arrowleft: "back", arrowright: "next",
};
// The address is new at each start, so that a remembered name never overrides a later --reviewer.
const NAME_KEY = `reviewer ${location.pathname}`;
const byId = (id) => document.getElementById(id);

let state = null;
let busy = false;
let reversal = null; // The action that takes back the answer just given, if there is one.

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const isRenamed = () => state !== null && byId("reviewer").value !== state.reviewer;

async function request(action) {
  const reviewer = state && byId("reviewer").value;
  const response = await fetch("action", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ reviewer, goal: state?.goal, ...action }),
  }).catch(() => {
    throw new Error("Run evenhand review again, and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Whatever is pressed before this ends is dropped: it would act on a reply unseen.
async function send(action, said = "", undo = null) {
  if (busy) return;
  busy = true;
  // A focused button would be pressed again by Space, and the name would swallow number keys.
  document.activeElement.blur();
  showControls();
  try {
    state = await request(action);
    reversal = state.notice ? null : undo;
    showReply(state.notice ? "" : said);
    showFault(state.notice);
    if (action.kind !== "look") await new Promise((resolve) => setTimeout(resolve, PAUSE));
  } catch (error) {
    showFault(`That was not saved; all before it is. ${error.message}`);
  }
  busy = false;
  showControls();
}

const look = (reply = "", more = {}) => send({ kind: "look", reply, ...more });

// Give the reply on show a label, or skip it with null.
function answer(label, said) {
  const { reply, revisit } = state;
  const before = isRenamed() ? null : state.answer;
  const saying = (it) => ({ kind: it === null ? "skip" : "label", label: it });
  const restore = before ? saying(before.label) : { kind: "undo" };
  send(
    { ...saying(label), reply, revisit, replaces: before?.label },
    said,
    { ...restore, reply, revisit, replaces: label, stay: true },
  );
}

// The second click of a slow double click comes after the pause, but the browser counts it.
const once = (act) => (event) => event.detail > 1 || act();

// What each label's button says. One that stands for an option quotes it.
function captions() {
  const texts = new Map(state.texts);
  const options = new Map(state.options);
  return new Map(state.choices.map(([label, meaning]) => [
    label, options.has(label) ? `Picks “${texts.get(options.get(label))}”` : meaning,
  ]));
}

function textBlock([name, text]) {
  const block = element("section", element("h2", name.replaceAll("_", " ")), element("pre", text));
  block.classList.toggle("answer", name.startsWith("reply"));
  block.classList.toggle("paired", name.startsWith("reply_"));
  return block;
}

function choiceButton([label, caption], position) {
  const key = CHOICE_KEYS[position];
  const button = element("button", key ? element("kbd", key) : "", ` ${caption}`);
  button.classList.toggle("option", new Map(state.options).has(label));
  button.ariaPressed = String(label === state.answer?.label);
  button.disabled = true;
  button.onclick = once(() => answer(label, `Saved: ${caption}`));
  return button;
}

function nameButton([name, labelled]) {
  const button = element("button", `Continue as ${name} (${labelled} labelled)`);
  button.onclick = () => look("", { reviewer: name, goal: null });
  return button;
}

function showFault(text) {
  byId("fault").textContent = text;
  byId("fault").hidden = !text;
  scrollTo(0, 0);
}

function showReply(said) {
  const inButtons = state.options.map(([, name]) => name);
  const texts = state.texts.filter(([name, text]) => text && !inButtons.includes(name));
  const choices = state.reply ? [...captions()] : [];
  const isNew = !state.labelled && !state.skipped;
  for (const storage of [sessionStorage, localStorage]) storage.setItem(NAME_KEY, state.reviewer);
  byId("reviewer").value = state.reviewer;
  byId("names").hidden = !isNew || !state.others.length;
  byId("others").replaceChildren(...state.others.map(nameButton));
  byId("earlier").hidden = !state.answer;
  byId("given").textContent = state.answer?.label
    ? `You labelled this reply: ${captions().get(state.answer.label)}. Choose another label to change it.`
    : "You skipped this reply.";
  byId("question").textContent = state.reply ? state.question : "";
  byId("guide").textContent = state.guide;
  if (state.labelled < 2) byId("help").open = !state.labelled;
  byId("texts").replaceChildren(...texts.map(textBlock));
  byId("choices").replaceChildren(...choices.map(choiceButton));
  byId("last").textContent = said;
  byId("done").hidden = Boolean(state.reply);
}

// The count moves on when the buttons wake up, so both say that the page is ready.
function showControls() {
  if (!state) return;
  const skipped = state.skipped ? `, ${state.skipped} skipped` : "";
  byId("count").textContent = `${state.labelled} of ${state.goal} labelled${skipped}`;
  Object.assign(byId("progress"), { max: state.goal, value: state.labelled + state.skipped });
  const usable = {
    skip: state.reply && !state.answer?.label,
    undo: reversal,
    back: state.previous,
    next: state.answer,
    resume: state.answer,
    more: !state.reply && state.goal < state.available,
    revisit: !state.reply && state.skipped,
  };
  for (const [id, isUsable] of Object.entries(usable)) byId(id).disabled = busy || !isUsable;
  for (const button of byId("choices").children) button.disabled = busy;
}

byId("skip").onclick = once(() => answer(null, "Skipped"));
byId("undo").onclick = () => (isRenamed() ? look() : send(reversal, "Undone"));
byId("back").onclick = () => look(state.previous);
byId("next").onclick = () => look(state.next ?? "");
byId("resume").onclick = () => look();
byId("more").onclick = () => look("", { goal: state.goal + MORE });
byId("revisit").onclick = () => look("", { revisit: true });
byId("reviewer").onchange = () => look();

// A click leaves the focus where it is. A name that was just typed is then sent with the click's
// own action, and not in a request of its own that would crowd the click out.
addEventListener("mousedown", (event) => {
  if (event.target.closest("button")) event.preventDefault();
});

addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (!state || modified || event.repeat) return;
  if (event.target === byId("reviewer")) {
    if (event.key === "Enter" && !event.isComposing) event.target.blur();
    return;
  }
  const command = COMMANDS[event.key.toLowerCase()];
  (command ? byId(command) : byId("choices").children[CHOICE_KEYS.indexOf(event.key)])?.click();
});

look("", { reviewer: sessionStorage.getItem(NAME_KEY) ?? localStorage.getItem(NAME_KEY) });
