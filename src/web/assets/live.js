// The Live tab.

import { $, REASONS, VERDICTS, drawScores, element, facts, figure, showPicture, station } from "./common.js";

/** In continuous mode, an older verdict than this is not shown. */
const STALE_MS = 2500;
const CHARTED = 150;

let wantsCamera = false;
let shownSeq = null;

function banner(live) {
  if (!live) return ["fault", "NO CONNECTION", "The station does not answer"];
  const { latest, latest_age_ms: age, status } = live;
  if (status.state === "setup") return ["", "SET-UP", "No recipe yet: nothing passes"];
  if (!live.ready) return ["fault", "NOT INSPECTING", "Nothing passes"];
  if (latest?.revision !== live.recipe.revision || (live.mode === "continuous" && age > STALE_MS)) return ["", "WAITING", "Ready for a part"];
  const words = [
    latest.part_id && `Part ${latest.part_id}`,
    latest.score == null ? REASONS[latest.reason] : `score ${figure(latest.score)}`,
    age > 5000 && (age < 120_000 ? `${Math.round(age / 1000)} s ago` : `${Math.round(age / 60_000)} min ago`),
  ];
  return [latest.verdict, VERDICTS[latest.verdict], words.filter(Boolean).join(" · ")];
}

function setBanner([className, headline, detail]) {
  $("#banner").className = className;
  if ($("#banner b").textContent !== headline) $("#banner b").textContent = headline;
  $("#banner span").textContent = detail;
}

export const blank = () => setBanner(["", "WAITING", "Asking the station"]);

export function draw() {
  const live = station.live;
  setBanner(banner(live));
  if (!live || $("#live").hidden) return;
  const { stats, alarms } = live;
  const count = (number) => number.toLocaleString([], { notation: number < 1e5 ? "standard" : "compact" });
  $("#counts").replaceChildren(
    ...facts([
      ["Parts", count(stats.parts)],
      ["Rejects", count(stats.rejected)],
      ["Rate", stats.reject_rate == null ? "–" : `${(100 * stats.reject_rate).toFixed(1)}%`],
      ["Latency", stats.latency_ms ? `${Math.round(stats.latency_ms.p50)} ms` : "–"],
    ]),
  );
  const health = (name, ...kinds) => {
    const fault = alarms.some((alarm) => kinds.includes(alarm.kind));
    return element("li", { className: fault ? "fault" : "" }, `${fault ? "✕" : "✓"} ${name}`);
  };
  const broker = live.has_broker ? health("Broker", "broker") : element("li", { className: "off" }, "No broker");
  $("#health").replaceChildren(health("Camera", "camera", "format"), broker, health("Disk", "disk", "images"));
  const waiting = (alarm) => (alarm.kind === "broker" ? ` (${count(stats.backlog)} results are waiting)` : "");
  $("#alarms").replaceChildren(...alarms.map((alarm) => element("li", {}, alarm.detail + waiting(alarm))));
  drawScores($("#chart"), [["Recent scores", live.recent.slice(-CHARTED).map((part) => part.score)]], live.recipe?.threshold);
}

export async function refresh() {
  const { latest, ready } = station.live;
  const camera = wantsCamera || !latest || !ready;
  $("#switch-view").hidden = !latest || !ready;
  if (!camera && latest.seq === shownSeq) return;
  const response = await showPicture($("#picture"), `api/live/${camera ? "camera" : "part"}.jpg`, { signal: AbortSignal.timeout(10_000) });
  shownSeq = camera ? null : Number(response?.headers.get("gonogo-seq") ?? latest.seq);
  $("#picture").hidden = !response;
  $("#caption").textContent = !response ? "No picture" : camera ? "Camera" : `Result ${shownSeq}`;
}

$("#switch-view").onclick = () => {
  wantsCamera = !wantsCamera;
  $("#switch-view").textContent = wantsCamera ? "Show last part" : "Show camera";
};
