// What several pages show of a job, and do to it.

import { api, session } from "./api.js";
import { attempt, button, confirmed, count, field, h } from "./dom.js";

export const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

export const nameOf = (job) => job.name?.trim() || `${job.kind ?? "job"} ${job.id.slice(0, 8)}`;

export const tagsOf = (job) =>
  job.tags.map((tag) => h("a", { class: "tag", href: `#/?${new URLSearchParams({ tag })}` }, tag));

export function describeRoute(route) {
  const mode = route.mode ? `, with ${route.mode} derivatives` : "";
  return `${route.engine} on ${route.device}, by ${route.method} in ${route.dtype}${mode}.`;
}

export function stateOf(job) {
  const badge = h("span", { class: `state ${job.state}` }, job.phase ?? job.state);
  if (job.ended_at) return badge;
  const label = `${count(job.members_done)} of ${count(job.members)} members`;
  const value = job.phase === "solving" ? job.members_done : null;
  return [badge, h("progress", { max: job.members, value, "aria-label": label, title: label })];
}

// `done` is told the job as it now is, or null once it is deleted.
export function actionsOf(job, message, done) {
  if (job.owner !== session.owner) return [];
  const act = (action) => () => attempt(message, action);
  const cancel = async () => done(await api(`jobs/${job.id}/cancel`, { method: "POST" }));
  const remove = async () => {
    if (!(await confirmed(`Delete “${nameOf(job)}” and its result?`, "Delete"))) return;
    done(await api(`jobs/${job.id}`, { method: "DELETE" }));
  };
  return [
    button(session.owners.length > 1 ? "Edit or share" : "Edit", () => edit(job, done)),
    job.ended_at ? button("Delete", act(remove)) : button("Cancel", act(cancel)),
  ];
}

function edit(job, done) {
  const name = h("input", { value: job.name, maxlength: 200 });
  const description = h("textarea", { rows: 3 }, job.description);
  const tags = h("textarea", { rows: 2 }, job.tags.join("\n"));
  const others = [...new Set([...session.owners, ...job.share])].filter(
    (each) => each !== job.owner,
  );
  const readers = others.map((value) =>
    h("input", { type: "checkbox", value, checked: job.share.includes(value) }),
  );
  const message = h("div");
  const onsubmit = (event) => {
    event.preventDefault();
    const json = {
      name: name.value || null,
      description: description.value || null,
      tags: tags.value
        .split("\n")
        .map((tag) => tag.trim())
        .filter(Boolean),
      share: readers.filter((box) => box.checked).map((box) => box.value),
    };
    attempt(message, async () => {
      const changed = await api(`jobs/${job.id}`, { method: "PATCH", json });
      dialog.close();
      done(changed);
    });
  };
  const dialog = h(
    "dialog",
    { "aria-label": "Edit the job", onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit },
      field("Name", name),
      field("Description", description),
      field("Tags, one on each line", tags),
      readers.length > 0 &&
        h(
          "fieldset",
          {},
          h("legend", {}, "Who else may read it"),
          readers.map((box) => h("label", {}, box, ` ${box.value}`)),
        ),
      message,
      h(
        "div",
        { class: "row" },
        h("button", { class: "primary" }, "Save"),
        button("Close", () => dialog.close()),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
