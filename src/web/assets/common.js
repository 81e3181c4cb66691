// What every tab needs. Text from the station only ever goes into text nodes.

export const $ = (selector) => document.querySelector(selector);

/** What the tabs share: the last answer of `api/live`, and who is signed in. */
export const station = { live: null, role: null, products: [], inSetup: [] };

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const option = (value, text = value) => element("option", { value }, text);
export const facts = (pairs) => pairs.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
export const figure = (value) => (value == null ? "none" : value.toPrecision(4));
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const productPath = (name) => `api/products/${encodeURIComponent(name)}`;
export const VERDICTS = { pass: "✓ PASS", reject: "✕ REJECT" };
export const REASONS = { anomaly: "flaw found", camera: "camera fault", bad_frame: "bad frame", overrun: "too late", model: "no working recipe" };

/** Throws an error with the station's own words, and its answer in `answer`. */
export async function request(path, { method = "GET", body, signal } = {}) {
  const json = body !== undefined && !(body instanceof Blob);
  const headers = { authorization: `Bearer ${localStorage.token ?? ""}`, ...(json && { "content-type": "application/json" }) };
  const response = await fetch(path, { method, headers, signal, body: json ? JSON.stringify(body) : body });
  if (response.ok) return response;
  const answer = response.headers.get("content-type") === "application/json" ? await response.json() : { error: await response.text() };
  throw Object.assign(new Error(answer.error), { answer, status: response.status });
}

export const get = async (path, options) => (await request(path, options)).json();
export const post = (path, body) => request(path, { method: "POST", body });

/** Shows a picture that needs the token. Returns the response, or null if there is no picture. */
export async function showPicture(image, path, options) {
  const response = await request(path, options);
  if (response.status === 204) return null;
  const before = image.src;
  image.src = URL.createObjectURL(await response.blob());
  await image.decode().catch(() => {});
  URL.revokeObjectURL(before);
  return response;
}

const inView = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    inView.unobserve(target);
    showPicture(target, target.dataset.path).then(() => URL.revokeObjectURL(target.src), () => (target.alt = "no picture"));
  }
});

/** A picture that is fetched when it scrolls into view. */
export function lazyPicture(path, className = "thumb") {
  const image = element("img", { className, alt: "" });
  image.dataset.path = path;
  inView.observe(image);
  return image;
}

let toastTimer;
export function toast(text, className = "") {
  const node = Object.assign($("#toast"), { textContent: text, className });
  // Opened afresh, so that it lies over any dialog.
  node.togglePopover(false);
  node.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => node.togglePopover(false), className ? 9000 : 3500);
}

/** An event handler that shows its failure. */
export const guarded = (handler) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    await handler(event);
  } catch (error) {
    toast(error.message, "error");
  }
};

export function ask(question, action) {
  const dialog = $("#question");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector(".primary").textContent = action;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Scores from left to right against a threshold, in named groups. One above it is a cross, and one with no score is at the top. */
export function drawScores(holder, groups, threshold) {
  const canvas = holder.firstChild ?? holder.appendChild(element("canvas", { role: "img", ariaLabel: "Scores against the threshold" }));
  const [width, height, pen] = [holder.clientWidth, holder.clientHeight, canvas.getContext("2d")];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  if (threshold == null) return;
  const colour = (name) => getComputedStyle(holder).getPropertyValue(name);
  const known = groups.flatMap(([, scores]) => scores).filter((score) => score != null).concat(threshold);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const y = (score) => height - 12 - ((height - 42) * ((score ?? high) - low)) / (high - low || 1);
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "12px system-ui", lineWidth: 1.6 });
  groups.forEach(([name, scores], group) => {
    const [left, span] = [10 + (group * width) / groups.length, width / groups.length - 20];
    pen.fillStyle = colour("--faint");
    pen.fillText(name, left, 17);
    [pen.fillStyle, pen.strokeStyle] = [colour("--pass-ink"), colour("--reject")];
    scores.forEach((score, index) => {
      const [x, top] = [left + (span * (index + 0.5)) / Math.max(scores.length, 20), y(score)];
      if (score != null && score <= threshold) pen.fill(new Path2D(`M${x - 2.2} ${top}a2.2 2.2 0 1 1 0 .01`));
      else pen.stroke(new Path2D(`M${x - 3} ${top - 3}l6 6m0 -6l-6 6`));
    });
  });
  Object.assign(pen, { strokeStyle: colour("--ink"), fillStyle: colour("--ink"), lineWidth: 1, textAlign: "right" });
  pen.setLineDash([5, 4]);
  pen.stroke(new Path2D(`M6 ${y(threshold)}H${width - 6}`));
  pen.fillText(`threshold ${figure(threshold)}`, width - 8, y(threshold) + (y(threshold) < 48 ? 15 : -5));
}
