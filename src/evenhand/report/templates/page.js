// What every page does. A link such as #replies?category=age opens its section and sets the
// filters in it, and the address keeps the filters through a reload.

function follow(link) {
  const [id, query] = link.slice(1).split("?");
  const section = document.getElementById(id);
  if (!section) return;
  const fold = section.querySelector(":scope > details.folded");
  for (let part = fold ?? section; part; part = part.parentElement) part.open = true;
  const form = section.querySelector("form.filters");
  if (form) {
    const wanted = new URLSearchParams(query);
    for (const field of form.elements) {
      const value = wanted.get(field.name) ?? "";
      // A choice that no reply has must match none, and not pass for "Any".
      if (field.options && ![...field.options].some((it) => it.value === value)) {
        field.add(new Option(value, value));
      }
      field.value = value;
    }
    form.dispatchEvent(new Event("input"));
  }
  section.scrollIntoView();
}

function remember(form) {
  const chosen = [...new FormData(form)].filter(([, value]) => value);
  const query = chosen.length ? `?${new URLSearchParams(chosen)}` : "";
  history.replaceState(null, "", `#${form.closest("section").id}${query}`);
}

function quoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

// A run's folder may be moved, so only the page's own address says where it is now.
function fillFolder(place) {
  const rest = place.dataset.rest.split("/").map(encodeURIComponent).join("/");
  const path = decodeURIComponent(new URL(new URL(".", location).href.slice(0, -1) + rest).pathname);
  place.textContent = quoted(path.replace(/^\/(?=[A-Za-z]:)/, ""));
}

for (const form of document.querySelectorAll("form.filters")) {
  form.addEventListener("input", () => remember(form));
  form.addEventListener("submit", (event) => event.preventDefault());
}
addEventListener("hashchange", () => follow(location.hash));
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link?.href === location.href) follow(link.hash);
});
follow(location.hash);
if (location.protocol === "file:") document.querySelectorAll("var[data-rest]").forEach(fillFolder);
