// A view is an async function of (get, params) that returns the page's content.
// The address's fragment picks it, and it is called again every few seconds.

import { call, token } from "./api.js";
import { html, patch, showText } from "./dom.js";
import { empty } from "./parts.js";
import { batches } from "./views/batches.js";
import { containers, logs } from "./views/containers.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { overview } from "./views/overview.js";
import { session } from "./views/session.js";
import { sessions } from "./views/sessions.js";
import { usage } from "./views/usage.js";
import { workers } from "./views/workers.js";

const REFRESH_MS = 2000;
const VIEWS = new Map(Object.entries({ overview, jobs, job, batches, sessions, session, usage, workers, containers, logs }));
const PARENTS = { job: "jobs", session: "sessions", logs: "containers" };
const REFUSALS = { 401: "The server does not know that token.", 403: "That token is not an operator's." };

const find = (selector) => document.querySelector(selector);

let round = new AbortController();
let timer;
let actionProblem = "";

function place() {
  const [name, query] = location.hash.slice(1).split("?");
  return { name: VIEWS.has(name) ? name : "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

function askForToken(refusal) {
  showText(find("#refusal"), token.get() ? refusal : "");
  token.clear();
  find("main").replaceChildren();
  find("#problem").hidden = find("#sign-out").hidden = true;
  find("#sign-in").hidden = false;
  find("#token").focus();
}

async function refresh() {
  clearTimeout(timer);
  round.abort();
  round = new AbortController();
  const { signal } = round;
  const { name, params } = place();
  try {
    const content = await VIEWS.get(name)((route, query) => call("GET", route, query, signal), params);
    if (signal.aborted) return;
    find("#sign-in").hidden = true;
    find("#sign-out").hidden = !token.get();
    showText(find("#problem"), actionProblem);
    patch(find("main"), html("main", {}, content));
    if (find("main [data-final]")) return;
  } catch (error) {
    if (signal.aborted) return;
    if (REFUSALS[error.status]) return askForToken(REFUSALS[error.status]);
    find("main > .empty")?.remove();
    showText(find("#problem"), `Not up to date: ${error.message}`);
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function navigate() {
  const { name } = place();
  document.title = `${name} · sandq`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${PARENTS[name] ?? name}` ? "page" : null;
  }
  actionProblem = "";
  find("#sign-in").hidden = true;
  find("main").replaceChildren(empty("Loading…"));
  refresh();
}

find("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(find("#token").value.trim());
  event.target.reset();
  navigate();
});
find("#sign-out").addEventListener("click", () => {
  token.clear();
  navigate();
});
addEventListener("acted", ({ detail: error }) => {
  actionProblem = error ? `That did not work: ${error.message}` : "";
  refresh();
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && find("#sign-in").hidden && !find("main [data-final]")) refresh();
});
addEventListener("hashchange", navigate);
navigate();
