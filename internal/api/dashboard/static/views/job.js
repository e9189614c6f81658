import { html } from "../dom.js";
import { bytes, duration } from "../format.js";
import { action, badge, card, empty, facts, href, name, output, table } from "../parts.js";

const GONE = "Results are kept for a limited time, and those of a batch are in its results, not here.";

const text = (title, content) => content && card(title, output(content));

function details(info, result) {
  return facts({
    Tenant: info.tenant && name(info.tenant),
    Sandbox: info.sandbox && name(info.sandbox),
    Session: info.session && html("a", { href: href("session", { key: info.session }) }, name(info.job?.identity?.session ?? info.session.slice(0, 12))),
    Submitted: info.submitted && new Date(info.submitted).toLocaleString([], { dateStyle: "short", timeStyle: "medium", hourCycle: "h23" }),
    Worker: info.worker && name(info.worker),
    ...(result && {
      Worker: name(result.sandbox.worker),
      Container: result.sandbox.container && [name(result.sandbox.container.slice(0, 12)), result.sandbox.reused ? " reused" : " new"],
      Attempt: String(result.attempt),
      "Exit code": result.exit_code?.toString(),
      Signal: result.signal,
      Queue: duration(result.timing.queue_ms),
      "Start-up": duration(result.timing.startup_ms),
      Run: duration(result.timing.run_ms),
      CPU: duration(result.usage.cpu_ms),
      "Peak memory": bytes(result.usage.max_rss_bytes),
      Output: result.truncated && "truncated",
    }),
  });
}

function verdict({ passed, status }) {
  if (status !== "succeeded") return status;
  return passed ? "passed" : "wrong answer";
}

function cases(tests) {
  return card("Tests", table([...tests.entries()], [
    ["Case", ([i]) => i + 1],
    ["Verdict", ([, test]) => badge(verdict(test))],
    ["Run", ([, test]) => duration(test.run_ms), "figure"],
    ["Output", ([, test]) => (test.stdout || test.stderr) && output(test.stdout + test.stderr), "wrap"],
  ]));
}

function outcome(result) {
  const binary = Object.keys(result.files_base64 ?? {});
  return [
    text("Why", result.error),
    result.compile && text("Compiler", result.compile.stdout + result.compile.stderr),
    result.tests && cases(result.tests),
    text("Standard output", result.stdout),
    text("Standard error", result.stderr),
    text("Value", result.value),
    result.figures && card("Figures", result.figures.map((png, i) => html("img", { src: `data:image/png;base64,${png}`, alt: `Figure ${i + 1}` }))),
    Object.entries(result.files ?? {}).map(([path, content]) => card(["File ", name(path)], output(content))),
    text("Binary files", binary.join("\n")),
    text("Refused connections", result.denials?.map(({ host, reason }) => `${host}: ${reason}`).join("\n")),
  ];
}

// Of variables and files, only the names: their content may be secret or large.
function request({ code, stdin, tests, env, env_base64, files, files_base64, stdin_base64, ...settings }) {
  const names = (...maps) => maps.flatMap((map) => Object.keys(map ?? {})).join("\n");
  return [
    text("Code", code),
    text("Standard input", stdin),
    text("Variables", names(env, env_base64)),
    text("Input files", names(files, files_base64)),
    text("Settings", JSON.stringify(settings, null, 2)),
  ];
}

export async function job(get, params) {
  const info = await get("job", params).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (!info) return card("No such job", empty(`Check the id and the tenant. ${GONE}`));
  const done = info.state === "done";
  return [
    html("div", { class: "heading", "data-final": done ? "" : undefined },
      html("h1", {}, "Job ", name(info.id), " ", badge(done ? info.status : info.state), info.result?.passed === false && badge("not passed"),
        info.result?.state_lost && badge("state lost"), info.result?.sandbox?.restored && badge("restored")),
      !done && action("Cancel", `Cancel the job ${info.id}?`, "POST", "cancel-job", params)),
    details(info, info.result),
    info.result ? outcome(info.result) : done && card("Result", empty(GONE)),
    info.job && request(info.job),
  ];
}
