import { html } from "../dom.js";
import { bytes, number } from "../format.js";
import { card, count, href, name, table } from "../parts.js";

const SPANS = { 1: "Today", 7: "7 days", 30: "30 days", 365: "A year" };
const GIB_HOUR = 2 ** 30 * 3600;

const size = (title, valueOf) => [title, (row) => bytes(valueOf(row)), "figure"];

// The page asks every worker what it stores, so it is final: it does not refresh by itself.
export async function usage(get, { days = "30" }) {
  const tenants = await get("usage", { days });
  const choice = ([span, label]) => html("a", { href: href("usage", { days: span }), "aria-current": span === days ? "true" : undefined }, label);
  return [
    html("div", { class: "heading", "data-final": "" }, html("h1", {}, "Usage"), html("div", { class: "choices" }, Object.entries(SPANS).map(choice))),
    tenants[0]?.incomplete && html("p", { class: "problem" }, "A worker did not answer, so what is stored may be more."),
    card(tenants.length > 0 ? `Used since ${tenants[0].since}, in UTC` : "Used", table(tenants, [
      ["Tenant", (row) => name(row.tenant)],
      count("Jobs", (row) => row.jobs),
      count("CPU seconds", (row) => row.cpu_seconds),
      count("Memory, GiB-hours", (row) => row.memory_byte_seconds / GIB_HOUR),
    ], "Nothing has run in that time.")),
    tenants.length > 0 && card("Held now", table(tenants, [
      ["Tenant", (row) => name(row.tenant)],
      ["Sessions", (row) => (row.tenant ? html("a", { href: href("sessions", { tenant: row.tenant }) }, number(row.sessions)) : number(row.sessions)), "figure"],
      size("Stored", (row) => row.stored_bytes),
      size("Snapshots and tags", (row) => row.stored.snapshot_bytes),
      size("Build cache", (row) => row.stored.build_cache_bytes),
      size("Saved sessions", (row) => row.stored.saved_session_bytes),
      size("Batches", (row) => row.stored.batch_bytes),
    ])),
  ];
}
