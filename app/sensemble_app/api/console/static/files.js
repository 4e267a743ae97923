// What a dropped file is, and the lines by which a job names it.

const TABLE_USES = {
  members: (name) => ["ensemble", { file: name }],
  "dosing records": (name) => ["records", { file: name }],
};

export const isTable = (name) => /\.(csv|tsv|txt|dat|xlsx|parquet|npz|npy)$/i.test(name);
export const tableUses = Object.keys(TABLE_USES);
export const usingTable = (text, name, use) => withField(text, ...TABLE_USES[use](name));

export const base64Of = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result.replace(/^[^,]*,?/, "")),
      onerror: () => reject(new Error(`The file ${file.name} cannot be read. Add it again.`)),
    });
    reader.readAsDataURL(new Blob([file]));
  });

function names(text, file) {
  const name = file.name.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  return new RegExp(`(:\\s*|["'/\\\\])${name}\\s*($|["',}#])`, "m").test(text);
}

// The job's text once these files have come. Those that it should name are added to `attached`.
export async function withFiles(text, files, attached) {
  const heads = await Promise.all(files.map((file) => file.slice(0, 100_000).text()));
  const find = (test) => files.find((file, at) => test(heads[at], file.name));
  const isYaml = (name) => /\.(ya?ml|json)$/i.test(name);
  const petab = find((head, name) => isYaml(name) && head.includes("format_version"));
  const job = !petab && find((_, name) => isYaml(name));
  const sbml = find((head) => /<sbml[\s>]/.test(head));
  for (const file of files) if (file !== job) attached.set(file.name, file);
  if (job) return job.text();
  const titled = (file) => `name: ${JSON.stringify(file.name.replace(/\.\w+$/, ""))}\n`;
  if (petab) return `${titled(petab)}petab: ${JSON.stringify(petab.name)}\nanalysis: {kind: fit}\n`;
  if (/^petab:/m.test(text)) return text;
  if (sbml && !names(text, sbml)) {
    text = `${titled(sbml)}model: {sbml: ${JSON.stringify(sbml.name)}}\ntime: {end: 100, save: {count: 101}}\n`;
  }
  files.forEach((file, at) => {
    if (!isTable(file.name) || names(text, file)) return;
    const header = heads[at].slice(0, 1000);
    if (/\bAMT\b/i.test(header)) text = usingTable(text, file.name, "dosing records");
    else if (!/^(.*[\s,;"])?(time|t)["\s,;]/i.test(header.split("\n")[0] + "\n"))
      text = usingTable(text, file.name, "members");
  });
  return text;
}

// Sets one of the job's top fields, and leaves the rest of the text as it was written.
function withField(text, name, value) {
  try {
    return JSON.stringify({ ...JSON.parse(text), [name]: value }, null, 2);
  } catch {
    const line = `${name}: {file: ${JSON.stringify(value.file)}}\n`;
    const block = new RegExp(`^${name}:.*\\n(?:[ \\t].*\\n|\\n)*`, "m");
    text = `${text.trimEnd()}\n`;
    return block.test(text) ? text.replace(block, () => line) : text + line;
  }
}

// Where in the text an error lies: by the line that it gives, or else by its field's path.
export function placeOf(text, { field = "", message }) {
  const line = field === "job" && message.match(/\bline (\d+)/)?.[1];
  if (line)
    return text
      .split("\n")
      .slice(0, line - 1)
      .reduce((sum, each) => sum + each.length + 1, 0);
  let place = null;
  for (const [, key, index] of field.matchAll(/([\p{L}_][\p{L}\p{N}_]*)|\[(\d+)\]/gu)) {
    const rest = text.slice(place ?? 0);
    const keyed = (start) => rest.match(new RegExp(`(?<=${start})["']?${key}["']?\\s*:`, "mu"));
    const found = key
      ? (place === null && keyed("^ {0,2}(?<!^ +(?=\\w))")) || keyed("[\\s{,]")
      : [...rest.matchAll(/^ *- /gm)][index];
    if (!found && key) break;
    if (found) place = (place ?? 0) + found.index;
  }
  return place;
}
