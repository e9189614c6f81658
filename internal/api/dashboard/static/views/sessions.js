import { html } from "../dom.js";
import { ago, until } from "../format.js";
import { action, badge, card, count, href, muted, name, table } from "../parts.js";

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

export async function sessions(get) {
  const [open, losses] = await Promise.all([get("sessions"), get("losses")]);
  return [
    card("Sessions and invocations", table(open, [
      ["Session", sessionLink],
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
    ], "No worker holds a session.")),
    lossCard(losses),
  ];
}
