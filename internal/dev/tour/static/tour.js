// Sends the visitor's steps. Their results come with the next refresh, from the server's state.
(() => {
  "use strict";

  document.addEventListener("click", async ({ target, detail }) => {
    const button = target.closest("button[data-step]");
    if (!button || detail > 1) return; // A double click is one step.
    const result = document.querySelector("#result");
    const problem = await fetch("/tour/" + button.dataset.step, { method: "POST" })
      .then((response) => (response.ok ? "" : response.text()), () => "The demo does not answer.");
    Object.assign(result, { textContent: problem, className: "notice bad", hidden: !problem });
    document.dispatchEvent(new Event("live:refresh"));
  });
})();
