// Signing in, the tabs, the product chooser, and keeping in touch with the station.

import { $, ask, get, guarded, option, pause, post, station, toast } from "./common.js";
import * as history from "./history.js";
import * as live from "./live.js";
import * as setup from "./setup.js";

const TABS = { live, history, setup };
const POLL_MS = 250;
const LOST_MS = 1500;

const currentTab = () => Object.keys(TABS).find((name) => location.hash === `#${name}` && !$(`a[href="#${name}"]`).hidden) ?? "live";

const showTab = guarded(async () => {
  for (const name in TABS) {
    $(`#${name}`).hidden = name !== currentTab();
    $(`a[href="#${name}"]`).ariaCurrent = name === currentTab() ? "page" : null;
  }
  live.draw();
  await listProducts();
  await TABS[currentTab()].open?.();
});

async function listProducts() {
  const { products, in_setup } = await get("api/products");
  const running = station.live?.recipe?.name ?? "";
  const same = JSON.stringify(products) === JSON.stringify(station.products) && $("#product").value === running && $("#product").length;
  Object.assign(station, { products, inSetup: in_setup });
  if (same) return;
  $("#product").replaceChildren(...(running ? [] : [option("", "No product")]), ...products.map((name) => option(name)));
  $("#product").value = running;
}

const changeProduct = guarded(async () => {
  const name = $("#product").value;
  $("#product").value = station.live?.recipe?.name ?? "";
  if (!name || !(await ask(`From the next part on, judge by “${name}”?`, "Change product"))) return;
  await post("api/product", { name });
  toast(`Now running ${name}.`);
});

async function signIn() {
  for (;;) {
    const { role, tokens } = await get("api/role");
    if (role) {
      station.role = role;
      $("#sign-in").close();
      $("#sign-out").hidden = !tokens;
      $('a[href="#setup"]').hidden = role !== "engineer";
      return;
    }
    if ($("#sign-in").open) toast("That token is not known.", "error");
    else $("#sign-in").showModal();
    await new Promise((resolve) => ($("#sign-in form").onsubmit = guarded(resolve)));
    localStorage.token = $("[name=token]").value.trim();
  }
}

function setLive(answer) {
  station.live = answer;
  $("#lost").hidden = Boolean(answer);
  document.body.classList.toggle("lost", !answer);
  if (answer) document.title = $("#station").textContent = answer.station;
  live.draw();
}

async function poll() {
  for (let shown; ; await pause(POLL_MS)) {
    if (document.hidden && station.live) continue;
    try {
      setLive(await get("api/live", { signal: AbortSignal.timeout(LOST_MS) }));
      const revision = JSON.stringify(station.live.recipe);
      if (revision !== shown) await listProducts();
      shown = revision;
    } catch (error) {
      setLive(null);
      if (error.status === 401) location.reload();
    }
  }
}

/** Pictures have a loop of their own, so that a slow one never delays a verdict. */
async function refresh() {
  for (; ; await pause(POLL_MS)) {
    if (station.live && !document.hidden) await TABS[currentTab()].refresh?.().catch(() => {});
  }
}

$("#sign-in").oncancel = (event) => event.preventDefault();
$("#sign-out").onclick = () => {
  localStorage.removeItem("token");
  location.reload();
};
$("#product").onchange = changeProduct;
$("#product").onfocus = guarded(listProducts);
addEventListener("hashchange", showTab);
// A tab that slept must not wake up showing an old verdict.
document.addEventListener("visibilitychange", live.blank);

await guarded(signIn)();
await get("api/live").then(setLive, () => setLive(null));
poll();
refresh();
showTab();
