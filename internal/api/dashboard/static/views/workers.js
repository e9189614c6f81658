import { html } from "../dom.js";
import { age, bytes } from "../format.js";
import { action, badge, card, count, meter, muted, name, table } from "../parts.js";

const engine = ({ product, version, cpus, memory_bytes }) => html("div", {}, `${product || "Docker"} ${version}`, html("div", {}, muted(`${cpus} CPUs, ${bytes(memory_bytes)}`)));

function memory({ memory_promised_bytes: promised, memory_allowance_bytes: allowance }) {
  return meter(promised, allowance, `${bytes(promised)} of ${bytes(allowance)}`);
}

function controls({ id: worker, state }) {
  return state !== "draining" && [
    state === "cordoned"
      ? action("Uncordon", `Let the worker ${worker} take jobs again?`, "POST", "uncordon", { worker })
      : action("Cordon", `Cordon the worker ${worker}? It takes no new job or session, and serves the sessions that it has.`, "POST", "cordon", { worker }),
    action("Drain", `Drain the worker ${worker}? It finishes its jobs, hands on its leased sessions and snapshots, and stops.`, "POST", "drain", { worker }),
  ];
}

export async function workers(get) {
  return card("Workers", table(await get("workers"), [
    ["Worker", (worker) => [name(worker.id), html("div", {}, muted(worker.version))]],
    ["State", (worker) => [badge(worker.state), worker.problem && html("div", {}, muted(worker.problem))], "wrap"],
    ["Busy slots", (worker) => meter(worker.busy, worker.slots, `${worker.busy} of ${worker.slots}`)],
    ["Memory promised", memory],
    ["Engine", (worker) => worker.engines?.map(engine)],
    ["Sandboxes", (worker) => worker.sandboxes?.join(", "), "wrap"],
    count("Sessions", (worker) => worker.scopes),
    count("Finished", (worker) => worker.finished),
    ["Up", (worker) => age(worker.started), "figure"],
    ["", controls, "figure"],
  ], "No worker is connected. Start one with the worker command."));
}
