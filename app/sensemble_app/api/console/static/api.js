// Requests to the server. The key travels only in a header, and is kept only where its owner chose.

const KEY = "sensemble-key";

export const session = { owner: null, owners: [] };

export function setKey(key, isRemembered) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
  if (key) (isRemembered ? localStorage : sessionStorage).setItem(KEY, key);
}

async function request(path, { query = {}, json, type, ...options } = {}) {
  const key = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (json || type) headers["Content-Type"] = type ?? "application/json";
  if (json) options.body = JSON.stringify(json);
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  let response;
  try {
    response = await fetch(`v1/${path}${search.size ? "?" : ""}${search}`, { headers, ...options });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server does not answer.");
  }
  if (response.ok) return response;
  const problem = await response
    .json()
    .catch(() => ({ detail: `The server answered with HTTP ${response.status}.` }));
  if (response.status === 401 && session.owner) dispatchEvent(new Event("signedout"));
  throw Object.assign(new Error(problem.detail), { status: response.status, field: problem.field });
}

export async function api(path, options) {
  const response = await request(path, options);
  return response.status === 204 ? null : response.json();
}

export const apiText = async (path, options) => (await request(path, options)).text();

export async function download(name, path, query) {
  const content = await (await request(path, { query })).blob();
  // As plain bytes, so that the browser saves it and never shows it as one of our pages.
  const href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
