const byId = (id) => document.getElementById(id);
const done = [];
let queue = [];
let actions = Promise.resolve();

async function call(path, body) {
  const headers = { "X-Ance-Token": byId("message").dataset.token };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const judge = ({ query_id, passage_id }, relevant) => call("verdict", { query_id, passage_id, relevant });

async function show() {
  const skipped = done.filter((entry) => entry.key === "s").map((entry) => entry.suspect);
  if (!queue.length) {
    const isSkipped = (found) => skipped.some((old) => old.query_id === found.query_id && old.passage_id === found.passage_id);
    queue = (await call("suspects", { limit: 50 + skipped.length })).filter((found) => !isSkipped(found));
  }
  const count = `${done.length - skipped.length} judged.`;
  byId("suspect").hidden = !queue.length;
  byId("message").textContent = queue.length ? `${count} Verdicts apply from the next generation.` : `${count} There are no suspects left.`;
  if (!queue.length) return;
  for (const part of ["query", "positive", "passage"]) byId(part).textContent = queue[0][part];
  byId("reasons").textContent = `Suspected because: ${queue[0].reasons.join("; ")}.`;
}

async function act(key) {
  if (key === "u" && done.length) {
    if (done.at(-1).key !== "s") await judge(done.at(-1).suspect, null);
    queue.unshift(done.pop().suspect);
  } else if (["y", "n", "s"].includes(key) && queue.length) {
    if (key !== "s") await judge(queue[0], key === "y");
    done.push({ key, suspect: queue.shift() });
  }
  await show();
}

// A key pressed while the last one is being saved is ignored, unless it undoes: it would judge a pair not yet shown.
let numPending = 0;
function press(key) {
  if (numPending && key !== "u") return;
  numPending += 1;
  actions = actions
    .then(() => act(key))
    .catch((error) => { byId("message").textContent = `Not saved: ${error.message}`; })
    .finally(() => { numPending -= 1; });
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if ([..."ynsu"].includes(key) && !(event.ctrlKey || event.metaKey || event.altKey || event.repeat)) press(key);
});
for (const button of document.querySelectorAll("button")) button.onclick = () => press(button.dataset.key);
press(null);
