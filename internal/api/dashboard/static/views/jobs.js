import { html } from "../dom.js";
import { ago, duration } from "../format.js";
import { card, href, jobStatus, name, table } from "../parts.js";

function submit(event) {
  event.preventDefault();
  location.hash = href("job", new FormData(event.target));
}

export async function jobs(get) {
  return [
    html("div", { class: "heading" }, html("h1", {}, "Jobs"),
      html("form", { submit },
        html("input", { name: "id", placeholder: "Job id", "aria-label": "Job id", required: "" }),
        html("input", { name: "tenant", placeholder: "Tenant, if any", "aria-label": "Tenant" }),
        html("button", {}, "Find"))),
    card("Latest to finish", table(await get("jobs"), [
      ["Job", (job) => html("a", { href: href("job", { ref: job.ref }) }, name(job.id || job.ref))],
      ["Tenant", (job) => name(job.tenant)],
      ["Sandbox", (job) => name(job.sandbox)],
      ["Status", jobStatus],
      ["Worker", (job) => name(job.worker)],
      ["Run", (job) => duration(job.run_ms), "figure"],
      ["Total", (job) => duration(job.total_ms), "figure"],
      ["Finished", (job) => ago(job.finished), "figure"],
    ], "No job has finished yet.")),
  ];
}
