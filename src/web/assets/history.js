// The History tab.

import { $, REASONS, VERDICTS, element, facts, figure, get, guarded, lazyPicture, option, pause, post, productPath, request, station, toast, when } from "./common.js";

const PAGE = 48;
let oldest;
let searches = 0;

function filters(extra) {
  const given = [...new FormData($("#filters"))].filter(([, value]) => value);
  const inUtc = ([name, value]) => [name, ["since", "until"].includes(name) ? new Date(value).toISOString() : value];
  return new URLSearchParams({ ...Object.fromEntries(given.map(inUtc)), ...extra });
}

const picturePath = (result, view, side) => `api/results/${result.seq}/${view}.jpg?side=${side}`;
const title = (result) => result.part_id ?? `No. ${result.seq}`;

function card(result) {
  const view = result.has_heat ? "heat" : result.has_frame && "frame";
  return element(
    "button",
    { onclick: () => showDetail(result) },
    view ? lazyPicture(picturePath(result, view, 256)) : element("span", { className: "thumb" }, "no picture"),
    element("span", {}, element("b", { className: result.verdict }, VERDICTS[result.verdict]), " ", result.score == null ? "" : figure(result.score)),
    element("span", {}, result.score == null ? `${title(result)}: ${REASONS[result.reason]}` : title(result)),
    element("span", { className: "hint" }, when(result.time)),
  );
}

function showDetail(result) {
  $("#detail h2").replaceChildren(element("b", { className: result.verdict }, VERDICTS[result.verdict]), " ", title(result));
  const views = [result.has_frame && "frame", result.has_heat && "heat"].filter(Boolean);
  $("#detail .pair").replaceChildren(...views.map((view) => lazyPicture(picturePath(result, view, 1024), "")));
  const listed = [
    ["Time", when(result.time)],
    ["Score", figure(result.score)],
    ["Threshold", figure(result.threshold)],
    ["Reason", result.detail ?? REASONS[result.reason]],
    ["Recipe", result.recipe && `${result.recipe} (${result.revision})`],
    ["Latency", `${result.latency_ms.toFixed(1)} ms`],
    ["Result", result.seq],
  ];
  $("#detail dl").replaceChildren(...facts(listed.filter(([, value]) => value != null)));
  $("#marking").hidden = station.role !== "engineer" || !result.has_frame || !result.recipe;
  const outcomes = { good: "Added to the good parts. Teach again in Set-up to use it.", bad: "Confirmed as bad. Each new revision is tried on it." };
  for (const set in outcomes) {
    $(`#mark-${set}`).onclick = guarded(async () => {
      await post(`${productPath(result.recipe)}/mark`, { seq: result.seq, as: set });
      toast(outcomes[set]);
    });
  }
  $("#detail").showModal();
}

async function load(before) {
  const search = ++searches;
  const list = (page) => get(`api/results?${filters({ limit: PAGE, ...page })}`);
  let results = await list(before && { before });
  // The newest part's pictures may be a moment behind it.
  if (!before && results[0]?.reason === "anomaly" && !results[0].has_heat) results = await pause(300).then(() => list({ before: results[0].seq + 1 }));
  if (search !== searches) return;
  if (!before) $("#gallery").replaceChildren();
  $("#gallery").append(...results.map(card));
  oldest = results.at(-1)?.seq;
  $("#more").hidden = results.length < PAGE;
  $("#no-results").hidden = $("#gallery").childElementCount > 0;
}

export function open() {
  const chooser = $("#filters").recipe;
  const chosen = chooser.value;
  chooser.replaceChildren(option("", "All"), ...station.products.map((name) => option(name)));
  chooser.value = chosen;
  return load();
}

$("#filters").onsubmit = guarded(() => load());
$("#filters").onchange = guarded(({ target }) => target.tagName === "SELECT" && load());
$("#more").onclick = guarded(() => load(oldest));
$("#close-detail").onclick = () => $("#detail").close();
$("#export").onclick = guarded(async () => {
  const href = URL.createObjectURL(await (await request(`api/results.csv?${filters()}`)).blob());
  element("a", { href, download: "results.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});
