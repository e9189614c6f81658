import { html } from "../dom.js";
import { age, bytes, imageName } from "../format.js";
import { action, badge, card, empty, href, meter, name, output, table } from "../parts.js";
import { sessionLink } from "./sessions.js";

const short = (id) => id.replace("sha256:", "").slice(0, 12);

function controls({ id: container, worker, role }) {
  const question = `Stop and remove the container ${short(container)}? A job that is running in it is interrupted, and a session's state is lost.`;
  return [
    // Other containers keep no log: a job's output is in its result.
    role === "service" && html("a", { class: "button", href: href("logs", { worker, container }) }, "Logs"),
    action("Stop", question, "DELETE", "container", { worker, container }),
  ];
}

function containerTable(list, scopes) {
  const owners = new Map(scopes.map((scope) => [scope.container, scope]));
  return table(list, [
    ["Container", (c) => name(short(c.id))],
    ["Session", (c) => (owners.has(c.id) ? sessionLink(owners.get(c.id)) : name(""))],
    ["Role", (c) => c.role],
    ["Sandbox", (c) => name(c.sandbox)],
    ["Image", (c) => name(imageName(owners.get(c.id)?.image ?? c.image))],
    ["State", (c) => badge(c.state)],
    ["CPU", (c) => `${Math.round(c.cpu * 100)}%`, "figure"],
    ["Memory", (c) => meter(c.memory_bytes, c.memory_limit_bytes, `${bytes(c.memory_bytes)} of ${bytes(c.memory_limit_bytes)}`)],
    ["Age", (c) => age(c.created), "figure"],
    ["", controls, "figure"],
  ], "This worker has no containers.");
}

export async function containers(get) {
  const lists = await get("containers");
  if (lists.length === 0) return card("Containers", empty("No worker is connected."));
  return lists.map(({ worker, containers, scopes, error }) => {
    return card(["Containers of ", name(worker)], error ? html("p", { class: "problem" }, error) : containerTable(containers ?? [], scopes ?? []));
  });
}

export async function logs(get, { worker = "", container = "" }) {
  const text = await get("logs", { worker, container });
  return card(["Latest log lines of ", name(short(container))], text ? output(text) : empty("It has written nothing."));
}
