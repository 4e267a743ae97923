// One job: its progress, and then its result.

import { actionsOf, describeRoute, nameOf, stateOf, tagsOf } from "./actions.js";
import { api, download, session } from "./api.js";
import { attempt, button, count, fill, h, moment, notice, repeat, section, table } from "./dom.js";
import { plotOf } from "./plot.js";

export async function jobPage(page, { signal, id }) {
  const [head, progress, message, outage, body] = [
    h("div"),
    h("p", { class: "row" }),
    h("div"),
    h("div"),
    h("div"),
  ];
  let job, headed;

  function showHead(now) {
    if (!now) return (location.hash = "#/");
    job = now;
    document.title = `${nameOf(job)} · Sensemble`;
    const done = job.ended_at ? "" : `${count(job.members_done)} of `;
    const owner = job.owner === session.owner ? "" : ` by ${job.owner}`;
    const readers = job.share.length ? ` Shared with ${job.share.join(", ")}.` : "";
    fill(
      progress,
      stateOf(job),
      h(
        "span",
        {},
        `${done}${count(job.members)} member${job.members === 1 ? "" : "s"}, submitted ${moment(job.created_at)}${owner}.${readers}`,
      ),
    );
    const key = JSON.stringify([job.name, job.description, job.tags, job.share, job.ended_at]);
    if (key === headed) return;
    headed = key;
    fill(
      head,
      h(
        "div",
        { class: "row spread" },
        h("h1", {}, nameOf(job)),
        h(
          "div",
          { class: "row" },
          h("a", { class: "button", href: `#/new?from=${id}` }, "Run again with changes"),
          actionsOf(job, message, showHead),
        ),
      ),
      job.description && h("p", { class: "prose" }, job.description),
      h("div", {}, tagsOf(job)),
    );
  }

  showHead(await api(`jobs/${id}`, { signal }));
  fill(page, head, progress, message, outage, body);
  await repeat(signal, job.ended_at ? 0 : 100, async () => {
    if (!job.ended_at)
      await attempt(outage, async () =>
        showHead(await api(`jobs/${id}`, { query: { wait: 0.5 }, signal })),
      );
    if (outage.firstChild) await new Promise((resolve) => setTimeout(resolve, 1000));
    return !job.ended_at;
  });
  if (signal.aborted) return;
  if (job.error)
    return fill(
      body,
      notice(job.state === "cancelled" ? "warning" : "error", job.error.message),
      routeOf(job),
    );
  const [findings, summary] = [h("div"), h("div")];
  fill(body, findings, plotOf(job, signal), summary, routeOf(job), downloadsOf(job));
  await attempt(message, async () => {
    const { blocks, warnings, failures } = await api(`console/jobs/${id}/summary`, { signal });
    fill(
      findings,
      warnings.map((text) => notice("warning", text)),
      failures.length > 0 && failuresOf(failures),
    );
    fill(
      summary,
      section(
        "Summary",
        blocks.map((block) =>
          typeof block === "string"
            ? h("p", { class: "prose" }, block)
            : table(block, { class: "numbers" }),
        ),
      ),
    );
  });
}

function failuresOf(failures) {
  const rows = failures.map(({ count: number, status, cause, remedy, members }) => [
    count(number),
    `${cause} (status ${status})`,
    members.join(", ") + (number > members.length && members.length ? ", …" : ""),
    remedy,
  ]);
  return section(
    "Members that failed",
    table([["How many", "Cause", "Which", "What to try"], ...rows]),
  );
}

function routeOf({ route }) {
  if (!route) return null;
  return section(
    "Route, and why",
    h("p", {}, describeRoute(route)),
    h(
      "ul",
      {},
      route.reasons.map((reason) => h("li", {}, reason)),
    ),
  );
}

function downloadsOf(job) {
  const message = h("div");
  const saving = (text, format) =>
    button(text, async ({ target }) => {
      target.ariaBusy = "true";
      await attempt(message, () =>
        download(`${nameOf(job)}.${format}`, `jobs/${job.id}/result`, { format }),
      );
      target.ariaBusy = null;
    });
  return section(
    "Downloads",
    h(
      "div",
      { class: "row" },
      saving("CSV", "csv"),
      saving("Parquet", "parquet"),
      saving("NumPy", "npz"),
      saving("JSON", "json"),
    ),
    message,
    h(
      "p",
      {},
      "In Python: ",
      h("code", {}, `sensemble.Client("${new URL(".", location)}").job("${job.id}").result()`),
    ),
  );
}
