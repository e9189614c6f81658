import { ago, number } from "../format.js";
import { action, badge, card, meter, name, table } from "../parts.js";

function state(batch) {
  if (batch.cancelled) return "cancelled";
  return batch.ended ? "done" : "running";
}

function cancel({ id, tenant = "" }) {
  return action("Cancel", `Cancel the batch ${id}? Its jobs that have a result keep it.`, "POST", "cancel-batch", { id, tenant });
}

export function batchTable(batches) {
  return table(batches, [
    ["Batch", (batch) => name(batch.id)],
    ["Tenant", (batch) => name(batch.tenant)],
    ["Sandbox", (batch) => name(batch.sandbox)],
    ["State", (batch) => badge(state(batch))],
    ["Progress", (batch) => meter(batch.done, batch.total, `${number(batch.done)} of ${number(batch.total)}`)],
    ["Results", (batch) => Object.entries(batch.statuses ?? {}).map(([status, jobs]) => badge(status, jobs)), "wrap"],
    ["Started", (batch) => ago(batch.created), "figure"],
    ["", (batch) => state(batch) === "running" && cancel(batch), "figure"],
  ], "No batches. Start one with sandq batch or sandq eval.");
}

export const batches = async (get) => card("Batches", batchTable(await get("batches")));
