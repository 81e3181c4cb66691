// The Set-up tab.

import * as areas from "./areas.js";
import { $, ask, drawScores, element, figure, get, guarded, lazyPicture, option, post, productPath, request, station, toast, when } from "./common.js";

let name = null;
let product = null;
/** The threshold on the slider, once it has been moved. */
let tried = null;
let jobWasRunning = false;

const path = (rest = "") => productPath(name) + rest;
const chosen = () => product.revisions.find((listed) => listed.revision === $("#revision").value);

function thumbnail(set, file) {
  const image = path(`/images/${set}/${encodeURIComponent(file)}`);
  const node = element("div", { title: file }, lazyPicture(`${image}?side=160`));
  const takeOut = guarded(async () => {
    await request(image, { method: "DELETE" });
    node.remove();
    await load();
  });
  node.append(element("button", { ariaLabel: `Take out ${file}`, onclick: takeOut }, "✕"));
  return node;
}

async function listChanges() {
  const line = (change) => element("li", {}, element("time", {}, when(change.time)), `${change.origin}: ${change.what}`);
  $("#changes").replaceChildren(...(await get("api/changes")).map(line));
}

async function load(revision = $("#revision").value) {
  product = await get(path());
  $("#steps").hidden = false;
  areas.show(product.areas, (body) => request(path("/areas"), { method: "PUT", body }));
  for (const set of ["good", "bad"]) {
    const kept = new Map([...$(`#${set}`).children].map((node) => [node.title, node]));
    $(`#${set}`).replaceChildren(...product[set].map((file) => kept.get(file) ?? thumbnail(set, file)));
    $(`#${set}-count`).textContent = `${product[set].length} image${product[set].length === 1 ? "" : "s"}`;
  }
  const label = (listed) => `${when(listed.made)} · ${listed.revision}${listed.revision === product.installed ? " · current" : ""}`;
  $("#revision").replaceChildren(...product.revisions.map((listed) => option(listed.revision, label(listed))));
  $("#revision").selectedIndex = Math.max(0, product.revisions.findIndex((listed) => listed.revision === (revision || product.installed)));
  $("#review").hidden = !chosen();
  if (chosen()) chooseRevision();
  await listChanges();
}

/** Recent parts' scores, if the model under review gave them. */
function recentScores() {
  const running = product.revisions.find((listed) => listed.revision === station.live?.recipe?.revision);
  return running?.model === chosen().model ? station.live.recent.map((part) => part.score).filter((score) => score != null) : [];
}

function chooseRevision() {
  const { threshold, scores, promise } = chosen();
  const all = [...scores, ...recentScores(), threshold.value];
  const [low, high] = [Math.min(...all), Math.max(...all)];
  Object.assign($("#threshold"), { min: low - (high - low) / 10, max: high + (high - low) / 2, value: threshold.value });
  $("#promise").textContent = promise ?? "";
  tried = null;
  review();
}

function review() {
  const { threshold, scores, revision } = chosen();
  const [value, recent] = [tried ?? threshold.value, recentScores()];
  const above = (list, limit) => list.filter((score) => score > limit).length;
  const running = station.live?.recipe;
  const effect = [`It rejects ${above(scores, value)} of the ${scores.length} good images.`];
  if (recent.length) effect.push(`Of the last ${recent.length} parts it would have rejected ${above(recent, value)}, against ${above(recent, running.threshold)} now.`);
  $("#effect").textContent = effect.join(" ");
  $("#threshold-value").textContent = figure(value);
  const isRunning = tried == null && running?.name === name && running.revision === revision;
  Object.assign($("#activate"), { disabled: isRunning, textContent: isRunning ? "Running" : tried == null ? "Activate" : "Save and activate" });
  drawScores($("#review-chart"), [["Good images", scores], ...(recent.length ? [["Recent parts", recent]] : [])], value);
}

async function activate() {
  let { revision } = chosen();
  const running = station.live?.recipe?.name;
  if (running && running !== name && !(await ask(`The line is running “${running}”. Change it to “${name}”?`, "Change product"))) return;
  if (tried != null) ({ revision } = await (await post(path("/threshold"), { revision, threshold: tried })).json());
  try {
    await post(path("/activate"), { revision });
  } catch (error) {
    const escapes = error.answer?.escapes;
    if (!escapes) throw error;
    const question = `This revision passes ${escapes.length} of the parts confirmed as bad: ${escapes.map((part) => part.file).join(", ")}.`;
    if (!(await ask(question, "Activate anyway"))) return load(revision);
    await post(path("/activate"), { revision, accept_escapes: true });
  }
  toast(`Now running ${name}, revision ${revision}.`);
  await load(revision);
}

async function start(kind, body) {
  await post(path(`/${kind}`), body);
  jobWasRunning = true;
}

async function followJob() {
  const awaited = jobWasRunning;
  const job = await get("api/job");
  for (const kind of ["capture", "teach"]) {
    $(`#${kind}`).disabled = Boolean(job?.running);
    $(`#${kind}-job`).hidden = !job?.running || job.kind !== kind;
  }
  if (job?.running) {
    $(`#${job.kind}-job progress`).value = job.done;
    $(`#${job.kind}-job span`).textContent = `${job.step} ${job.product}`;
    jobWasRunning = true;
  }
  if (!awaited || job?.running) return;
  jobWasRunning = false;
  if (job?.error) toast(job.error, "error");
  if (job?.product !== name) return;
  if (job.kind === "teach") {
    const outliers = (job.result?.outliers ?? []).map((outlier) => thumbnail("good", outlier.path.split("/").at(-1)));
    $("#outliers .thumbs").replaceChildren(...outliers);
    $("#outliers").hidden = !outliers.length;
  }
  await load(job.result?.revision);
  if (job.result?.revision) $("#review").scrollIntoView({ block: "nearest" });
}

async function openProduct(wanted) {
  [name, product, $("#steps").hidden, $("#outliers").hidden] = [wanted, null, true, true];
  for (const id of ["#good", "#bad", "#revision"]) $(id).replaceChildren();
  $("#choose").product.value = name;
  await load();
}

export function open() {
  $("#known").replaceChildren(...[...new Set([...station.products, ...station.inSetup])].map((known) => option(known)));
  const running = station.live?.recipe?.name;
  return name ? load() : running ? openProduct(running) : listChanges();
}

export async function refresh() {
  if (!product) return;
  if (chosen()) review();
  await followJob();
  await areas.refresh();
}

$("#choose").onsubmit = guarded(() => openProduct($("#choose").product.value.trim()));
$("#capture").onclick = guarded(() => start("capture", { count: $("#capture-count").valueAsNumber }));
$("#stop").onclick = guarded(() => request("api/job", { method: "DELETE" }));
$("#teach").onclick = guarded(() => start("teach", { backbone: $("#backbone").value }));
$("#revision").onchange = chooseRevision;
$("#threshold").oninput = () => {
  tried = Number($("#threshold").valueAsNumber.toPrecision(4));
  review();
};
$("#activate").onclick = guarded(activate);
$("#upload").onchange = guarded(async ({ target }) => {
  const [files, failures] = [[...target.files], []];
  for (const [index, file] of files.entries()) {
    toast(`Uploading ${index + 1} of ${files.length}`);
    await post(path("/images/good"), file).catch((error) => failures.push(`${file.name}: ${error.message}`));
  }
  target.value = "";
  await load();
  if (failures.length) throw new Error(`${failures.length} were not added. ${failures.slice(0, 3).join("; ")}`);
});
