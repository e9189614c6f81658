// The pieces that the views share.

import { call } from "./api.js";
import { html } from "./dom.js";
import { number, visible } from "./format.js";

const MOST_ROWS = 500;
const MOST_TEXT = 200_000;

const TONES = {
  good: ["succeeded", "ready", "done", "passed"],
  warn: ["failed", "compile_failed", "timed_out", "out_of_memory", "out_of_disk", "output_limit_exceeded", "wrong answer", "cordoned", "draining", "away"],
  bad: ["expired", "lost", "error", "unready", "evicted", "broken", "worker_lost", "state lost"],
  busy: ["running"],
};

export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";

export const badge = (state, count) => html("span", { class: `badge ${tone(state)}` }, count && `${number(count)} `, state);

export const jobStatus = (job) => [badge(job.status), job.state_lost && badge("state lost")];

export const href = (view, params = {}) => `#${view}?${new URLSearchParams(params)}`;

export const muted = (text) => html("span", { class: "muted" }, text);

// name shows an id, which a caller may have chosen.
export const name = (text) => (text ? html("bdi", { class: "name", title: text }, visible(text)) : muted("–"));

export const card = (title, ...content) => html("section", { class: "card" }, html("h2", {}, title), content);

export const empty = (text) => html("p", { class: "empty" }, text);

export function meter(value, max, label) {
  return html("span", { class: "meter" }, html("progress", { value, max: max || 1, "aria-label": label }), label);
}

// facts lists the terms that have a value.
export function facts(terms) {
  const known = Object.entries(terms).filter(([, value]) => value);
  return known.length > 0 && html("dl", { class: "card" }, known.map(([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value))));
}

export const count = (title, valueOf) => [title, (row) => number(valueOf(row)), "figure"];

// A column is [title, cell of a row, class].
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return empty(whenEmpty);
  const head = html("tr", {}, columns.map(([title, , kind]) => html("th", { class: kind, scope: "col" }, title)));
  const line = (row) => html("tr", {}, columns.map(([, cell, kind]) => html("td", { class: kind }, cell(row))));
  return html("div", { class: "scroll" },
    html("table", {}, html("thead", {}, head), html("tbody", {}, rows.slice(0, MOST_ROWS).map(line))),
    rows.length > MOST_ROWS && empty(`The first ${MOST_ROWS} of ${number(rows.length)} are shown.`));
}

// output shows a long text's start and end.
export function output(text) {
  const half = MOST_TEXT / 2;
  if (text.length <= MOST_TEXT) return html("pre", {}, visible(text));
  const gap = muted(`\n… ${number(text.length - MOST_TEXT)} characters are not shown …\n`);
  return html("pre", {}, visible(text.slice(0, half)), gap, visible(text.slice(-half)));
}

function confirmed(question, label) {
  const dialog = document.querySelector("#confirm");
  dialog.querySelector("#question").textContent = visible(question);
  dialog.querySelector("#proceed").textContent = label;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

// button asks before it does its work, and reports the outcome in an "acted" event. target says what the work is about.
export function button(label, question, target, work) {
  const click = async () => {
    if (!(await confirmed(question, label))) return;
    const error = await work().then(() => null, (error) => error);
    dispatchEvent(new CustomEvent("acted", { detail: error }));
  };
  return html("button", { class: "danger", "data-target": target, click }, label);
}

// action is a button that calls one route.
export const action = (label, question, method, route, params) => button(label, question, href(route, params), () => call(method, route, params));
