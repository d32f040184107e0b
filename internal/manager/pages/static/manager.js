// Conveniences for the manager's pages, which all work without them. Letters' content is only ever set as text.
(() => {
  "use strict";

  const boxes = () => [...document.querySelectorAll("input[name=id][type=checkbox]")];

  function showSelection() {
    const count = boxes().filter((box) => box.checked).length;
    for (const label of document.querySelectorAll("[data-selected]")) label.textContent = count + " selected";
    for (const part of document.querySelectorAll("[data-if-selected]")) part.hidden = (count > 0) !== (part.dataset.ifSelected === "yes");
  }

  document.addEventListener("change", ({ target }) => {
    if (target.matches("[data-select-all]")) for (const box of boxes()) box.checked = target.checked;
    if (target.matches("[data-submit]")) target.form.submit();
    showSelection();
  });
  addEventListener("pageshow", showSelection);
  showSelection();

  // A dry run is of the options that it was made with. Going back can restore other ones, with no event of their own.
  function showOutdated() {
    const changed = (input) => (input.type === "checkbox" ? input.checked !== input.defaultChecked : input.value !== input.defaultValue);
    const options = [...document.querySelectorAll("#options input")];
    if (!options.length) return;
    document.querySelector("#outdated").hidden = !options.some(changed);
    document.querySelector("#confirm")?.toggleAttribute("disabled", options.some(changed));
  }
  document.addEventListener("input", showOutdated);
  addEventListener("pageshow", () => setTimeout(showOutdated));

  document.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });

  document.addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    if (event.key !== "/" || !search || event.target.closest("input, textarea, select")) return;
    event.preventDefault();
    search.select();
  });

  // Counting the matches of a search can take longer than finding a page of them, so it comes afterwards.
  for (const place of document.querySelectorAll("[data-count]")) {
    fetch(place.dataset.count)
      .then(async (response) => new DOMParser().parseFromString(await response.text(), "text/html").querySelector("#count").parentNode.children)
      .then((parts) => place.replaceChildren(...parts), () => { place.firstElementChild.textContent = "Letters, of unknown number"; });
  }

  for (const block of document.querySelectorAll("pre[data-json]")) {
    if (block.textContent.length > 50000) continue;
    const parts = block.textContent.split(/("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/);
    block.replaceChildren(...parts.map((text, i) => {
      if (i % 2 === 0) return text;
      const kind = text.endsWith(":") ? "key" : text.startsWith('"') ? "string" : "other";
      return Object.assign(document.createElement("span"), { className: "json-" + kind, textContent: text });
    }));
  }
})();
