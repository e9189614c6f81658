import { latency, SAMPLE_SECONDS, throughput } from "../chart.js";
import { html } from "../dom.js";
import { duration, number, sum } from "../format.js";
import { card, count, href, name, table, tone } from "../parts.js";
import { batchTable } from "./batches.js";
import { lossCard } from "./sessions.js";

const SPANS = { "5m": "5 minutes", "15m": "15 minutes", "1h": "1 hour" };

function tile(title, value, note, alarming) {
  return html("div", { class: "card tile" }, html("h2", {}, title), html("strong", { class: alarming ? "bad" : undefined }, value), note);
}

function tiles(samples, workers, queues, span) {
  const lastMinute = samples.slice(-7, -1); // the latest sample is still filling
  const rate = sum(lastMinute, (sample) => sample.jobs) / (lastMinute.length * SAMPLE_SECONDS);
  const ready = workers.filter((worker) => worker.state === "ready").length;
  const statuses = samples.flatMap((sample) => Object.entries(sample.statuses));
  const faults = sum(statuses, ([status, jobs]) => (tone(status) === "bad" ? jobs : 0));
  const lost = sum(samples, (sample) => sample.sessions_lost);
  const stateless = sum(samples, (sample) => sample.state_lost);
  return html("div", { class: "tiles" },
    tile("Jobs a second", number(rate), "over the last minute"),
    tile("Busy slots", number(sum(workers, (worker) => worker.busy)), `of ${number(sum(workers, (worker) => worker.slots))}`),
    tile("Waiting", number(sum(queues, (queue) => queue.waiting)), `and ${number(sum(queues, (queue) => queue.unadmitted))} more in batches`),
    tile("Ready workers", number(ready), `of ${number(workers.length)}`, ready === 0 || workers.some((worker) => worker.state === "unready")),
    tile("System faults", number(faults), `in ${number(sum(samples, (sample) => sample.jobs))} jobs over ${SPANS[span]}`, faults > 0),
    tile("Sessions lost", number(lost), `and ${number(stateless)} jobs found state gone`, lost + stateless > 0));
}

function queueTable(queues) {
  return table(queues, [
    ["Sandbox", (queue) => name(queue.sandbox)],
    ["Workers", (queue) => (queue.workers ? number(queue.workers) : html("span", { class: "badge bad" }, "none")), "figure"],
    count("Slots", (queue) => queue.slots),
    count("Waiting", (queue) => queue.waiting),
    count("High", (queue) => queue.queued.high),
    count("Normal", (queue) => queue.queued.normal),
    count("Low", (queue) => queue.queued.low),
    ["Oldest", (queue) => (queue.waiting ? duration(queue.oldest_seconds * 1000) : "–"), "figure"],
    count("Not yet admitted", (queue) => queue.unadmitted),
  ], "No worker has joined and no job is waiting. Start one with the worker command.");
}

export async function overview(get, params) {
  const span = Object.hasOwn(SPANS, params.span) ? params.span : "5m";
  const [samples, workers, queues, batches, losses] = await Promise.all([
    get("samples", { span }), get("workers"), get("queues"), get("batches"), get("losses"),
  ]);
  const open = batches.filter((batch) => !batch.ended);
  const choice = ([value, label]) => html("a", { href: href("overview", { span: value }), "aria-current": String(value === span) }, label);
  return [
    html("div", { class: "heading" }, html("h1", {}, "Overview"), html("div", { class: "choices" }, Object.entries(SPANS).map(choice))),
    tiles(samples, workers, queues, span),
    lossCard(losses.filter((loss) => new Date(loss.ended) >= new Date(samples[0].start)).slice(0, 5)),
    html("div", { class: "pair" }, throughput(samples), latency(samples)),
    card("Queues", queueTable(queues)),
    open.length > 0 && card("Running batches", batchTable(open)),
  ];
}
