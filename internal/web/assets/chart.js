// Draws each element that has a data-chart attribute as stacked bars over time, in UTC.
// Labels are only ever set as text.
(() => {
  "use strict";

  /** @typedef {{label: string, colour: number, values: number[]}} Series */
  /** @typedef {{start: number, step: number, series: Series[]}} Chart */

  /** @type {(name: string) => string} */
  const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

  /** @type {(seconds: number) => string} */
  const stamp = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");

  /** @type {(parent: Element, tag: string, className: string, text?: string) => HTMLElement} */
  function add(parent, tag, className, text = "") {
    return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
  }

  /** @type {(tip: HTMLElement, chart: Chart, plot: uPlot) => void} */
  function explain(tip, chart, plot) {
    const { idx, left } = plot.cursor;
    tip.hidden = idx == null || left < 0;
    if (tip.hidden) return;
    tip.replaceChildren();
    add(tip, "div", "muted", stamp(chart.start + idx * chart.step) + " UTC");
    for (const series of chart.series.filter((s) => s.values[idx] > 0)) {
      const row = add(tip, "div", "tip-row");
      add(row, "span", "swatch colour-" + series.colour);
      add(row, "span", "tip-label", series.label);
      add(row, "b", "", series.values[idx].toLocaleString("en"));
    }
    const flip = left > plot.over.clientWidth / 2;
    tip.style.left = Math.max(0, flip ? left - tip.offsetWidth - 14 : left + 14) + "px";
  }

  /** @type {(chart: Chart) => number[][]} Running sums are drawn tallest first, so each layer covers the foot of the one before. */
  function columns(chart) {
    let sum = chart.series[0].values.map(() => 0);
    const layers = chart.series.map((s) => (sum = sum.map((n, i) => n + s.values[i]))).reverse();
    return [sum.map((_, i) => chart.start + (i + 0.5) * chart.step), ...layers];
  }

  /** @typedef {{follow: () => boolean, erase: () => void}} Drawing */

  /** @type {(element: HTMLElement) => Drawing} */
  function draw(element) {
    /** @type {Chart} */
    let chart = JSON.parse(element.dataset.chart);
    const colours = (of) => of.series.map((s) => s.colour).reverse();
    const axis = { stroke: token("--muted"), font: "11px " + token("--sans"), ticks: { show: false } };
    const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
    const size = () => ({ width: element.clientWidth, height: element.clientHeight });
    const plot = new uPlot({
      ...size(),
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "UTC"),
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false } },
      scales: {
        x: { range: () => [chart.start, chart.start + chart.series[0].values.length * chart.step] },
        y: { range: (_, __, max) => [0, Math.max(4, max * 1.08)] },
      },
      axes: [
        { ...axis, size: 28, space: 80, grid: { show: false }, values: (_, ticks) => ticks.map((t) => (t % 86400 ? stamp(t).slice(11) : stamp(t).slice(5, 10))) },
        { ...axis, size: 54, grid: { stroke: token("--line"), width: 1 }, incrs: [...Array(10).keys()].flatMap((e) => [1, 2, 5].map((m) => m * 10 ** e)) },
      ],
      series: [{}, ...colours(chart).map((colour) => ({
        fill: token("--colour-" + colour), width: 0, points: { show: false }, paths: uPlot.paths.bars({ size: [0.82, 60] }),
      }))],
      hooks: { setCursor: [(self) => explain(tip, chart, self)] },
    }, columns(chart), element);
    plot.over.append(tip);
    const resizer = new ResizeObserver(() => plot.setSize(size()));
    resizer.observe(element);
    return {
      // New figures go into the plot that is there, so that its tip stays. Other layers need a new plot.
      follow() {
        const fresh = JSON.parse(element.dataset.chart);
        if (String(colours(fresh)) !== String(colours(chart))) return false;
        chart = fresh;
        plot.setData(columns(chart));
        explain(tip, chart, plot);
        return true;
      },
      erase() { resizer.disconnect(); plot.destroy(); },
    };
  }

  /** @type {Map<HTMLElement, Drawing>} */
  const drawn = new Map();

  /** @type {(again: boolean) => void} */
  function update(again) {
    for (const [element, drawing] of drawn) {
      if (again || !element.isConnected || !element.dataset.chart || !drawing.follow()) { drawing.erase(); drawn.delete(element); }
    }
    for (const element of document.querySelectorAll("[data-chart]")) {
      if (!drawn.has(element)) drawn.set(element, draw(element));
    }
  }

  update(false);
  document.addEventListener("live:updated", () => update(false));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update(true));
})();
