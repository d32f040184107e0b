// Sends an operator's orders, and keeps a refresh from disturbing the reader. Answers are only ever set as text.
(() => {
  "use strict";

  /** @type {HTMLInputElement | null} */
  const token = document.querySelector("#token");
  /** @type {HTMLElement} */
  const result = document.querySelector("#result");
  let fading = 0;

  // The token lasts as long as the tab, and goes only into the Authorization header.
  if (token) {
    const key = "spillway token " + new URL(".", location.href).pathname;
    const keep = () => sessionStorage.setItem(key, token.value);
    token.value ||= sessionStorage.getItem(key) ?? "";
    token.addEventListener("input", keep);
    keep();
  }

  /** @type {(text: string, good: boolean) => void} */
  function say(text, good) {
    Object.assign(result, { textContent: text[0].toUpperCase() + text.slice(1), className: "notice " + (good ? "info" : "bad"), hidden: false });
    clearTimeout(fading);
    fading = setTimeout(() => { result.hidden = true; }, good ? 4000 : 15000);
  }

  /** @type {(button: HTMLElement) => Promise<void>} */
  async function order(button) {
    const { action, partition, offset } = button.dataset;
    const { stream } = button.closest("[data-stream]").dataset;
    if (!/^[!-~]+$/.test(token.value.trim())) {
      token.focus();
      return say("Enter the operator token first.", false);
    }
    if (action === "skip" && !confirm(`Dead-letter offset ${offset} of partition ${partition}, and have ${stream} go on?`)) return;
    const body = new URLSearchParams(action === "skip" ? { stream, partition, offset } : { stream });
    try {
      const response = await fetch(action, { method: "POST", body, headers: { Authorization: "Bearer " + token.value.trim() } });
      say((await response.text()).trim() || "status " + response.status, response.ok);
    } catch {
      say("The app did not answer. Check the stream's state before you try again.", false);
    }
  }

  document.addEventListener("click", ({ target }) => {
    const button = target.closest("button[data-action]");
    if (button) order(button);
  });

  // Figures that have stopped refreshing must not pass for current ones.
  document.addEventListener("htmx:afterRequest", ({ detail }) => {
    document.querySelector("#offline").hidden = Boolean(detail.successful);
  });

  /** @type {[string, number, number][]} */
  let scrolled = [];

  // A refresh would swallow a click in progress, or drop text that is selected for copying.
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (detail.target.id !== "live") return;
    const selection = getSelection();
    if (detail.target.matches(":active") || (!selection.isCollapsed && detail.target.contains(selection.anchorNode))) detail.shouldSwap = false;
    scrolled = [...document.querySelectorAll(".scroll[id]")].map((box) => [box.id, box.scrollLeft, box.scrollTop]);
  });
  document.addEventListener("htmx:afterSwap", () => {
    for (const [id, left, top] of scrolled) document.getElementById(id)?.scrollTo(left, top);
  });
})();
