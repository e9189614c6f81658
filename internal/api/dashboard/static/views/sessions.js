import { call } from "../api.js";
import { html } from "../dom.js";
import { ago, until } from "../format.js";
import { action, badge, button, card, count, href, muted, name, table } from "../parts.js";

const ENDINGS = {
  closed: "It was closed.",
  idle: "It was idle for longer than idle_seconds.",
  expired: "Its lease ended.",
  evicted: "It made room for another. Lease it, or raise max_scopes or the memory allowance.",
  broken: "Its container died or was removed.",
  worker_lost: "Its worker stopped, and none took it over.",
};

export const sessionName = (identity) => [identity.session, identity.invocation].filter(Boolean).join(" / ");

export const sessionLink = ({ key, identity }) => html("a", { href: href("session", { key }) }, name(sessionName(identity)));

export function close({ key, scope, identity }) {
  return action("Close", `Close the ${scope} ${identity[scope]}? Its files and variables will be gone.`, "DELETE", "session", { key });
}

const stateDetail = ({ state, paused, saved }) =>
  state !== "saved" && (saved || paused) && muted(saved ? "files only" : "frozen");

export function leaseEnd({ lease, paused }) {
  if (!lease) return muted("none: can be evicted");
  const verb = lease.auto_pause && !paused ? "pauses" : "ends";
  return lease.expires ? `${verb} ${until(lease.expires)}` : "until it is idle";
}

export const endingColumns = [
  ["Cause", (ending) => [badge(ending.why), ENDINGS[ending.why]], "wrap"],
  ["Worker", (ending) => name(ending.worker)],
  ["When", (ending) => ago(ending.ended), "figure"],
];

export function lossCard(losses) {
  return losses.length > 0 && card("Sessions that lost their files and processes", table(losses, [
    ["Session", sessionLink],
    ["Tenant", (loss) => name(loss.tenant)],
    ["Sandbox", (loss) => name(loss.sandbox)],
    ...endingColumns,
  ]));
}

// An E2B sandbox keeps its settings in these labels. The rest are its metadata.
const E2B_SETTINGS = ["e2b.template", "e2b.public", "e2b.host"];

const labelsOf = (session) => Object.entries(session.lease?.labels ?? {});

// A filter is NAME=VALUE, or NAME for any value.
const hasLabel = (session, wanted) => labelsOf(session).some(([key, value]) => wanted === key || wanted === `${key}=${value}`);

function labelLinks(session, filter) {
  const own = labelsOf(session).filter(([key]) => !E2B_SETTINGS.includes(key)).map(([key, value]) => `${key}=${value}`);
  return own.map((label) => html("div", {}, html("a", { href: href("sessions", { ...filter, label }) }, name(label))));
}

// closeAll closes the sessions that were listed when it was pressed, and none that came later.
function closeAll(listed, label) {
  const keys = listed.map(({ key }) => key);
  const tenants = new Set(listed.map(({ tenant }) => tenant)).size;
  const which = keys.length === 1 ? "the session" : `all ${keys.length} sessions`;
  const question = `Close ${which} with ${label}${tenants > 1 ? `, of ${tenants} tenants` : ""}? Their files and variables will be gone.`;
  return button(`Close ${keys.length}`, question, keys.toSorted().join(), async () => {
    const outcomes = await Promise.allSettled(keys.map((key) => call("DELETE", "session", { key })));
    const failed = outcomes.filter(({ status }) => status === "rejected");
    if (failed.length > 0) throw new Error(`${failed.length} of ${keys.length} were not closed: ${failed[0].reason.message}`);
  });
}

function submit(event) {
  event.preventDefault();
  location.hash = href("sessions", new FormData(event.target));
}

export async function sessions(get, { label = "", tenant = "" }) {
  const [all, losses] = await Promise.all([get("sessions"), get("losses")]);
  const open = all.filter((session) => (!label || hasLabel(session, label)) && (!tenant || session.tenant === tenant));
  return [
    html("div", { class: "heading" }, html("h1", {}, "Sessions"),
      html("form", { submit },
        html("input", { name: "label", value: label, placeholder: "Label, as name=value", "aria-label": "Label" }),
        html("input", { name: "tenant", value: tenant, placeholder: "Tenant", "aria-label": "Tenant" }),
        html("input", { type: "submit", value: "Filter" })),
      label && open.length > 0 && closeAll(open, label)),
    card("Sessions and invocations", table(open, [
      ["Session", sessionLink],
      ["Labels", (session) => labelLinks(session, { tenant })],
      ["Tenant", (session) => name(session.tenant)],
      ["Agent", (session) => name(session.identity.agent)],
      ["User", (session) => name(session.identity.user)],
      ["Sandbox", (session) => name(session.sandbox)],
      ["State", (session) => [badge(session.state), stateDetail(session)]],
      ["Lease", leaseEnd],
      ["Worker", (session) => name(session.worker)],
      count("Jobs", (session) => session.jobs),
      ["Last used", (session) => ago(session.last_used), "figure"],
      ["", close, "figure"],
    ], all.length > 0 ? "No session matches." : "No worker holds a session.")),
    lossCard(losses),
  ];
}
