// Keeps a page up to date, and makes sure that it never passes for live when it is not.
//
// An element with an id and data-live="URL" is made to match its namesake at that URL, every data-every
// seconds. It is changed in place, so focus, selections, scrolling and tooltips stay. If it has
// data-titles, the page's title follows too. A page that has such elements also has #offline.
(() => {
  "use strict";

  const PATIENCE = 10000;
  const notice = document.querySelector("#offline");
  let title = document.title;

  /** @typedef {{every: number, freshAt: number, askedAt: number, asking: boolean, again: boolean, trouble: string}} Source */
  /** @type {Map<string, Source>} */
  const sources = new Map();

  /** @type {(url: string) => HTMLElement[]} */
  const partsOf = (url) => [...document.querySelectorAll("[data-live]")].filter((part) => part.dataset.live === url);

  const callbacks = {
    // The reader decides what is unfolded, and chart.js what is inside a chart.
    beforeAttributeUpdated: (name) => name !== "open",
    beforeNodeMorphed(old, fresh) {
      if (!old.dataset?.chart || !fresh.dataset?.chart) return true;
      old.dataset.chart = fresh.dataset.chart;
      old.ariaLabel = fresh.ariaLabel;
      return false;
    },
  };

  /** @type {(url: string) => Promise<string>} Returns what went wrong, or "". */
  async function load(url) {
    let response, page;
    try {
      // A redirect is a sign-in page, which may be on another site.
      response = await fetch(url, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE) });
      page = new DOMParser().parseFromString(await response.text(), "text/html");
    } catch {
      return "The server does not answer.";
    }
    if (response.status >= 500) return `The server answered with the error ${response.status}.`;
    const parts = partsOf(url);
    if (!response.ok || parts.some((part) => !page.getElementById(part.id))) return "Another page came in its place. You may need to reload it and sign in.";
    if (parts.some((part) => "titles" in part.dataset)) title = page.title;
    for (const part of parts) Idiomorph.morph(part, page.getElementById(part.id), { callbacks });
    document.dispatchEvent(new Event("live:updated"));
    return "";
  }

  /** @type {(url: string, source: Source) => Promise<void>} */
  async function refresh(url, source) {
    Object.assign(source, { asking: true, again: false, askedAt: Date.now() });
    source.trouble = await load(url).catch(() => "The answer could not be shown.");
    if (!source.trouble) source.freshAt = source.askedAt;
    source.asking = false;
    tick();
  }

  // Age decides too, so a request that hangs or a laptop that slept is noticed without any error.
  function showAge() {
    const stale = [...sources.values()].filter((s) => s.trouble || Date.now() - s.freshAt > s.every + 5000);
    document.body.classList.toggle("stale", stale.length > 0);
    const wanted = (stale.length ? "Out of date · " : "") + title;
    if (document.title !== wanted) document.title = wanted;
    if (!notice || (notice.hidden = !stale.length)) return;
    const since = new Date(Math.min(...stale.map((s) => s.freshAt))).toISOString().slice(0, 19).replace("T", " ");
    const text = `Out of date: this page shows how things were at ${since} UTC. ${stale[0].trouble || "The server has not answered yet."} It keeps trying.`;
    if (notice.textContent !== text) notice.textContent = text;
  }

  function tick() {
    for (const url of sources.keys()) if (!partsOf(url).length) sources.delete(url);
    for (const part of document.querySelectorAll("[data-live]")) {
      const url = part.dataset.live;
      // An empty part is a place for something that has yet to be loaded.
      if (!sources.has(url)) sources.set(url, { freshAt: Date.now(), askedAt: part.children.length ? Date.now() : 0, trouble: "" });
      const source = sources.get(url);
      source.every = 1000 * Number(part.dataset.every);
      if (!source.asking && (source.again || Date.now() - source.askedAt >= source.every)) refresh(url, source);
    }
    showAge();
  }

  document.addEventListener("live:refresh", () => {
    for (const source of sources.values()) source.again = true;
    tick();
  });
  document.addEventListener("visibilitychange", tick);
  setInterval(tick, 250);
  tick();
})();
