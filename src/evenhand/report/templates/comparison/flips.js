"use strict";
// Filters the replies that flipped, and shows a few at a time so that the tables stay near.

const FIRST = 3;
const MORE = 30;

function browse(form) {
  const cards = [...document.querySelectorAll("#flips article")];
  const selects = [...form.querySelectorAll("select")];
  const more = document.getElementById("more");
  let limit = FIRST;

  function show(most) {
    limit = most;
    const words = form.elements.search.value.toLowerCase();
    let matches = 0;
    for (const card of cards) {
      const fits =
        selects.every(({ name, value }) => !value || card.dataset[name] === value) &&
        card.textContent.toLowerCase().includes(words);
      card.hidden = !fits || ++matches > limit;
    }
    document.getElementById("match-count").textContent = `${matches} of ${cards.length} match.`;
    // With "Any" and one value, a filter has nothing to choose.
    for (const select of selects) select.parentElement.hidden = select.length < 3;
    more.hidden = matches <= limit;
  }

  for (const select of selects) {
    const values = new Set(cards.map((card) => card.dataset[select.name]));
    for (const value of values) select.add(new Option(value.replaceAll("_", " "), value));
  }
  form.addEventListener("input", () => show(FIRST));
  more.addEventListener("click", () => show(limit + MORE));
  show(FIRST);
}

document.querySelectorAll("#flips form").forEach(browse);
