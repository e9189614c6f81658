import { html, svg } from "./dom.js";
import { clock, duration, number, sum } from "./format.js";
import { card, tone } from "./parts.js";

export const SAMPLE_SECONDS = 10;

const WIDTH = 600;
const HEIGHT = 190;
const PLOT = { left: 52, right: WIDTH - 16, top: 10, bottom: HEIGHT - 22 };

const OUTCOMES = { good: "succeeded", warn: "other verdict", plain: "cancelled or rejected", bad: "system fault" };
const PERCENTILES = { p99: "99th percentile", p95: "95th", p50: "median" };

const stepOf = (samples) => (PLOT.right - PLOT.left) / samples.length;

const middleOf = (samples, i) => PLOT.left + (i + 0.5) * stepOf(samples);

const heightAt = (fraction) => PLOT.bottom - fraction * (PLOT.bottom - PLOT.top);

// The labels of the vertical axis are spread evenly, from the bottom.
function chart(title, samples, labels, legend, marks, describe) {
  const rules = labels.map((label, i) => {
    const y = heightAt(i / (labels.length - 1));
    return [
      svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.right, y1: y, y2: y }),
      svg("text", { x: PLOT.left - 8, y: y + 4, "text-anchor": "end" }, label),
    ];
  });
  const tickMS = Math.ceil((samples.length * SAMPLE_SECONDS) / 60 / 6.5) * 60_000;
  const step = stepOf(samples);
  const columns = samples.map((sample, i) => {
    const x = PLOT.left + i * step;
    const hint = svg("title", {}, `${new Date(sample.start).toLocaleTimeString()}\n${describe(sample)}`);
    return [
      new Date(sample.start) % tickMS === 0 && svg("text", { x, y: HEIGHT - 4, "text-anchor": "middle" }, clock(sample.start)),
      svg("rect", { class: "hover", x, width: step, y: PLOT.top, height: PLOT.bottom - PLOT.top }, hint),
    ];
  });
  return card(title,
    svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title }, rules, marks, columns),
    html("ul", { class: "legend" }, Object.entries(legend).map(([kind, text]) => html("li", { class: kind }, text))));
}

export function throughput(samples) {
  const quarter = Math.max(0.4, ...samples.map((sample) => sample.jobs / SAMPLE_SECONDS)) / 4;
  const magnitude = 10 ** Math.floor(Math.log10(quarter));
  const tick = magnitude * [1, 1.5, 2, 2.5, 5, 10].find((factor) => factor * magnitude >= quarter);
  const width = stepOf(samples) * 0.8;
  const bars = samples.map((sample, i) => {
    let below = 0;
    return Object.keys(OUTCOMES).map((kind) => {
      const jobs = sum(Object.entries(sample.statuses), ([status, jobs]) => (tone(status) === kind ? jobs : 0));
      const base = heightAt(below);
      below += jobs / SAMPLE_SECONDS / (4 * tick);
      return jobs > 0 && svg("rect", { class: `bar ${kind}`, x: middleOf(samples, i) - width / 2, width, y: heightAt(below), height: base - heightAt(below) });
    });
  });
  const describe = (sample) => Object.entries(sample.statuses).map(([status, jobs]) => `${number(jobs)} ${status}`).join("\n") || "no jobs";
  return chart("Jobs a second", samples, [0, 1, 2, 3, 4].map((i) => number(i * tick)), OUTCOMES, bars, describe);
}

// The scale is logarithmic: a warm job and a queued one are powers of ten apart.
export function latency(samples) {
  const decades = Math.ceil(Math.log10(Math.max(100, ...samples.map((sample) => sample.p99_ms))));
  const lines = Object.keys(PERCENTILES).map((kind) => {
    const segments = samples.map((sample, i) => {
      if (sample.jobs === 0) return "";
      const point = `${middleOf(samples, i)},${heightAt(Math.log10(Math.max(1, sample[`${kind}_ms`])) / decades)}`;
      return samples[i - 1]?.jobs ? `L${point}` : `M${point}h0.1`; // a lone sample shows as a dot
    });
    return svg("path", { class: `line ${kind}`, d: segments.join("") });
  });
  const labels = Array.from({ length: decades + 1 }, (_, i) => (i < 3 ? `${10 ** i} ms` : `${number(10 ** (i - 3))} s`));
  const describe = (sample) => (sample.jobs ? Object.keys(PERCENTILES).map((kind) => `${kind}: ${duration(sample[`${kind}_ms`])}`).join("\n") : "no jobs");
  return chart("From submission to result", samples, labels, PERCENTILES, lines, describe);
}
