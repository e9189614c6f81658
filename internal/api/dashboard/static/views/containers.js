import { html } from "../dom.js";
import { age, bytes } from "../format.js";
import { action, badge, card, empty, href, meter, name, output, table } from "../parts.js";

const short = (id) => id.replace("sha256:", "").slice(0, 12);

function controls({ id: container, worker, role }) {
  const question = `Stop and remove the container ${short(container)}? A job that is running in it is interrupted, and a session's state is lost.`;
  return [
    // Other containers keep no log: a job's output is in its result.
    role === "service" && html("a", { class: "button", href: href("logs", { worker, container }) }, "Logs"),
    action("Stop", question, "DELETE", "container", { worker, container }),
  ];
}

function containerTable(list) {
  return table(list, [
    ["Container", (c) => name(short(c.id))],
    ["Role", (c) => c.role],
    ["Sandbox", (c) => name(c.sandbox)],
    ["Image", (c) => name(c.image.startsWith("sha256:") ? short(c.image) : c.image)],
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
  return lists.map(({ worker, containers, error }) => {
    return card(["Containers of ", name(worker)], error ? html("p", { class: "problem" }, error) : containerTable(containers ?? []));
  });
}

export async function logs(get, { worker = "", container = "" }) {
  const text = await get("logs", { worker, container });
  return card(["Latest log lines of ", name(short(container))], text ? output(text) : empty("It has written nothing."));
}
