import { html } from "../dom.js";
import { age, ago, bytes, duration, imageName } from "../format.js";
import { badge, card, empty, facts, href, jobStatus, meter, name, table } from "../parts.js";
import { close, endingColumns, leaseEnd, sessionName } from "./sessions.js";

const portLink = ({ port, link }) => [html("a", { href: link, target: "_blank", rel: "noopener noreferrer" }, port), " "];

function details({ session, container, endings, ports }) {
  const known = session ?? endings[0] ?? {};
  const lease = session?.lease;
  const image = container?.image || lease?.image;
  const memory = container?.memory_limit_bytes && `${bytes(container.memory_bytes)} of ${bytes(container.memory_limit_bytes)}`;
  return facts({
    Tenant: known.tenant && name(known.tenant),
    Agent: known.identity && name(known.identity.agent),
    User: known.identity && name(known.identity.user),
    Sandbox: known.sandbox && name(known.sandbox),
    Image: !lease?.snapshot && image && name(imageName(image)),
    Snapshot: lease?.snapshot && name(lease.snapshot),
    Lease: session && leaseEnd(session),
    "Memory in use": memory && meter(container.memory_bytes, container.memory_limit_bytes, memory),
    CPU: container && `${Math.round(container.cpu * 100)}%`,
    "Listening ports": ports?.length > 0 && ports.map(portLink),
    Network: lease?.network && name([lease.network.policy, ...(lease.network.allowed_hosts ?? [])].join(" ")),
    Worker: session && name(session.worker),
    Container: container && [name(container.id.slice(0, 12)), `, ${age(container.created)} old`],
    "Last used": session && ago(session.last_used),
    Labels: lease?.labels && Object.entries(lease.labels).map(([key, value]) => html("div", {}, name(`${key}=${value}`))),
  });
}

function processState({ running, timed_out, out_of_memory, out_of_disk, exit_code, signal }) {
  if (running) return badge("running");
  if (out_of_disk) return badge("out_of_disk");
  if (timed_out || out_of_memory) return badge(timed_out ? "timed_out" : "out_of_memory");
  return exit_code === 0 ? badge("succeeded") : [badge("failed"), signal || `exit code ${exit_code}`];
}

function processTable(processes) {
  return table(processes, [
    ["Process", (process) => name(process.id)],
    ["Command", (process) => name(process.command.join(" "))],
    ["State", processState],
    ["User", (process) => name(process.user)],
    ["PID", (process) => process.pid, "figure"],
    ["Output", (process) => bytes(process.output_bytes), "figure"],
    ["Started", (process) => ago(process.started), "figure"],
  ], "None has been started beside its jobs.");
}

function jobTable({ unfinished, jobs }) {
  const waiting = unfinished.map((job) => ({ ...job, status: job.running ? "running" : "queued" })).reverse();
  return table([...waiting, ...jobs], [
    ["Job", (job) => html("a", { href: href("job", { ref: job.ref }) }, name(job.id || job.ref))],
    ["Status", jobStatus],
    ["Run", (job) => job.finished && duration(job.run_ms), "figure"],
    ["Total", (job) => job.finished && duration(job.total_ms), "figure"],
    ["Finished", (job) => job.finished && ago(job.finished), "figure"],
  ], "It has run no job lately.");
}

export async function session(get, { key = "" }) {
  const page = await get("session", { key }).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (!page) return card("No such session", empty("An ended session is remembered for as long as its results are."));
  const { session, endings } = page;
  const identity = (session ?? endings[0])?.identity;
  const state = session?.state ?? (page.unfinished.length > 0 ? "queued" : endings[0]?.why ?? "ended");
  return [
    html("div", { class: "heading" },
      html("h1", {}, "Session ", identity && name(sessionName(identity)), " ", badge(state)),
      session && close(session)),
    page.problem && html("p", { class: "problem" }, page.problem),
    endings.length > 0 && card("Containers that it no longer has", table(endings, endingColumns)),
    details(page),
    page.processes && card("Processes", processTable(page.processes)),
    card("Jobs, the latest first", jobTable(page)),
  ];
}
