// Signing in, and showing the page that the address names.

import { api, session, setKey } from "./api.js";
import { attempt, button, field, fill, h, notice } from "./dom.js";
import { editorPage } from "./editor.js";
import { jobPage } from "./job.js";
import { listPage } from "./list.js";
import { serverPage } from "./server.js";

const PAGES = [
  [/^\/jobs\/([0-9a-f]{32})$/, jobPage],
  [/^\/new$/, editorPage],
  [/^\/server$/, serverPage],
  [/^\/?$/, listPage],
];
const main = document.querySelector("main");
const account = document.querySelector("#account");
let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, search] = location.hash.slice(1).split(/\?(.*)/s);
  const page = h("div");
  fill(main, page);
  try {
    if (!session.owner) Object.assign(session, await api("console/session", { signal }));
    fill(account, session.owners.length > 0 && [session.owner, button("Sign out", signOut)]);
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.hash === `#${path || "/"}` ? "page" : null;
    }
    const [pattern, render] = PAGES.find(([each]) => each.test(path)) ?? [];
    if (!render) throw new Error("There is no such page.");
    main.focus({ preventScroll: true });
    await render(page, { signal, id: path.match(pattern)[1], query: new URLSearchParams(search) });
  } catch (error) {
    if (error.status === 401) signInPage(page);
    else if (error.name !== "AbortError") fill(page, notice("error", error.message));
  }
}

function signInPage(page) {
  document.title = "Sign in · Sensemble";
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const message = h("div");
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(message, async () => {
      try {
        if (!/^[!-~]+$/.test(key.value.trim())) throw Object.assign(new Error(), { status: 401 });
        setKey(key.value.trim(), remember.checked);
        Object.assign(session, await api("console/session"));
      } catch (error) {
        setKey(null);
        throw error.status === 401 ? new Error("This server does not know that key.") : error;
      }
      show();
    });
  };
  fill(account);
  fill(
    page,
    h(
      "form",
      { class: "sign-in", onsubmit },
      h("h1", {}, "Sign in"),
      h("p", {}, "Whoever runs this server can give you a key."),
      field("Key", key),
      h("label", {}, remember, " Stay signed in on this computer"),
      message,
      h("button", { class: "primary" }, "Sign in"),
    ),
  );
  key.focus();
}

function signOut() {
  setKey(null);
  sessionStorage.clear();
  location.reload();
}

addEventListener("hashchange", show);
addEventListener("signedout", signOut);
show();
