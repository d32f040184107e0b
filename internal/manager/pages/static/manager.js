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
    if (target.matches("[data-submit]")) target.form.requestSubmit();
    showSelection();
  });
  addEventListener("pageshow", showSelection);
  showSelection();

  // A preview is of the options that it was made with. Once they change, it must be made again.
  document.addEventListener("input", ({ target }) => {
    if (!target.closest("#options")) return;
    document.querySelector("#stale").hidden = false;
    document.querySelector("#confirm")?.setAttribute("disabled", "");
  });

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

  // Figures that have stopped refreshing must not pass for current ones.
  document.addEventListener("htmx:afterRequest", ({ detail }) => {
    document.querySelector("#offline").hidden = Boolean(detail.successful);
  });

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
