// Drawing the region and the areas to ignore on the live picture.

import { $, element, guarded, showPicture, station } from "./common.js";

const LEAST_SIDE = 8;
let areas = null;
let save = async () => {};

function draw(shown) {
  const box = (className, [x, y, width, height]) => {
    const [across, down] = shown.frame.map((length) => (value) => `${(100 * value) / length}%`);
    const node = element("div", { className });
    Object.assign(node.style, { left: across(x), top: down(y), width: across(width), height: down(height) });
    return node;
  };
  const region = shown?.roi ? [box("roi", shown.roi)] : [];
  $("#kept-mask").hidden = !shown?.keep_mask;
  $("#boxes").replaceChildren(...region, ...(shown?.ignore ?? []).map((area) => box("ignore", area)));
}

/** Shows a product's areas. `onChange` stores new ones. */
export function show(stored, onChange) {
  [areas, save] = [stored, onChange];
  draw(areas);
}

export const refresh = () => showPicture($("#canvas img"), "api/live/camera.jpg", { signal: AbortSignal.timeout(10_000) });

const current = () => areas ?? (station.live?.frame && { frame: station.live.frame, roi: null, ignore: [] });

async function change(changed) {
  try {
    await save(changed);
    areas = changed;
  } finally {
    draw(areas);
  }
}

$("#canvas").onpointerdown = (start) => {
  const [canvas, before] = [$("#canvas"), current()];
  if (!before) return;
  const bounds = canvas.getBoundingClientRect();
  const point = ({ clientX, clientY }) =>
    [(clientX - bounds.left) / bounds.width, (clientY - bounds.top) / bounds.height].map((share, axis) =>
      Math.round(Math.min(1, Math.max(0, share)) * before.frame[axis]),
    );
  const dragged = (end) => {
    const [[x1, y1], [x2, y2]] = [point(start), point(end)];
    const area = [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)];
    if (Math.min(area[2], area[3]) < LEAST_SIDE) return before;
    return $("[name=tool]:checked").value === "roi" ? { ...before, roi: area } : { ...before, ignore: [...before.ignore, area] };
  };
  canvas.setPointerCapture(start.pointerId);
  canvas.onpointermove = (event) => draw(dragged(event));
  canvas.onpointerup = canvas.onpointercancel = guarded((event) => {
    canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
    const changed = event.type === "pointerup" ? dragged(event) : before;
    return changed === before ? draw(areas) : change(changed);
  });
};

$("#clear-areas").onclick = guarded(() => current() && change({ frame: station.live?.frame ?? areas.frame, roi: null, ignore: [] }));
