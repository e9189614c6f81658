import { ago } from "../format.js";
import { action, card, count, name, table } from "../parts.js";

function close({ key, scope, identity }) {
  return action("Close", `Close the ${scope} ${identity[scope]}? Its files and variables will be gone.`, "DELETE", "session", { key });
}

export async function sessions(get) {
  const part = (title) => [title, (session) => name(session.identity[title.toLowerCase()])];
  return card("Sessions and invocations", table(await get("sessions"), [
    ["Tenant", (session) => name(session.tenant)],
    ...["Agent", "User", "Session", "Invocation"].map(part),
    ["Sandbox", (session) => name(session.sandbox)],
    ["Worker", (session) => name(session.worker)],
    count("Jobs", (session) => session.jobs),
    ["Last used", (session) => ago(session.last_used), "figure"],
    ["", close, "figure"],
  ], "No worker holds a session."));
}
