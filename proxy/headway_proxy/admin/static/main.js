// Signing in, keys, and keeping the page live.
// It polls, because a proxy's event stream tells only of its own calls and the list covers a fleet.

const REFRESH_MS = 1000;
const THEME_KEY = "headway.theme";
const narrowScreen = matchMedia("(max-width: 860px)");
const darkSystem = matchMedia("(prefers-color-scheme: dark)");

let openRun = null; // As last fetched.
let shownPath = null;
let refreshes = 0;
let refreshTimer;

function askForToken(complaint = "") {
  refreshes += 1;
  openRun = null;
  delete document.body.dataset.view;
  for (const id of ["order", "remedy"]) byId(id).close();
  for (const id of ["runs", "filters", "main"]) byId(id).replaceChildren();
  document.title = "Headway";
  byId("sign-in").hidden = false;
  byId("sign-in-error").textContent = complaint;
  byId("token").focus();
}

// Only the latest refresh may draw, so a slow answer never replaces a newer one.
async function refresh() {
  clearTimeout(refreshTimer);
  const token = currentToken();
  if (!token) return byId("sign-in").hidden && askForToken();
  const number = ++refreshes;
  const began = performance.now();
  const route = currentRoute();
  const runOrFault = (error) => (error.status > 401 ? { fault: error } : Promise.reject(error));
  const pageOrFault = (error) => (error.status === 400 ? { runs: [], total: 0 } : Promise.reject(error)); // A bad link.
  try {
    const [page, overview, run, quotas] = await Promise.all([
      api(listPath(route.list)).catch(pageOrFault),
      api("overview"),
      route.id && api(runPath(route.id)).catch(runOrFault),
      !route.id && api("quotas").catch(() => null), // The rest is worth showing while the store is down.
    ]);
    if (number !== refreshes) return;
    acceptToken(token, !byId("sign-in").hidden && byId("remember").checked);
    draw(route, page, { ...overview, quotas }, run);
    showPulse(...(page.stale ? ["Redis is not answering", "amber"] : ["Live", "green"]));
  } catch (error) {
    if (number !== refreshes) return;
    if (error.status === 401) {
      dropToken(token);
      if (currentToken()) return refresh();
      return askForToken("Headway refused that token. One that it makes changes at each start.");
    }
    showPulse("Reconnecting…", "red");
    if (!document.body.dataset.view) {
      byId("sign-in").hidden = false;
      byId("sign-in-error").textContent = error.message;
    }
    if (!(error instanceof ApiError)) reportError(error);
  }
  // A proxy that is slow to answer is busy with calls, so it is asked less often.
  const rest = Math.min(Math.max(REFRESH_MS, 5 * (performance.now() - began)), 5 * REFRESH_MS);
  if (!document.hidden) refreshTimer = setTimeout(refresh, rest);
}

function draw(route, page, overview, run) {
  if (!document.body.dataset.view) offerDemo();
  byId("sign-in").hidden = true;
  document.body.dataset.view = route.view;
  document.body.classList.toggle("read-only", overview.read_only);
  const showsOverview = route.view === "overview" || (route.view === "list" && !narrowScreen.matches);
  byId("nav-overview").ariaCurrent = showsOverview ? "page" : null;
  byId("nav-runs").ariaCurrent = showsOverview ? null : "page";
  document.title = `${overview.flags.halted ? `(${overview.flags.halted}) ` : ""}${route.id ? `${route.id} · ` : ""}Headway`;
  openRun = run?.fault ? null : run;
  for (const link of document.querySelectorAll("[data-path]")) link.href = addressOf(link.dataset.path);
  showList(page, overview, route);
  patch(byId("main"), [
    openRun ? runView(run) : run ? faultView(route.id, run.fault) : overviewView(overview),
  ]);
}

const faultView = (id, fault) =>
  html(
    "div",
    {},
    html("div", { class: "run-head" }, html("h1", {}, id)),
    html("p", { class: "card empty" }, fault.message),
  );

function showPulse(text, tone) {
  if (byId("pulse").textContent === text) return; // A screen reader would say it again.
  Object.assign(byId("pulse"), { textContent: text, className: `pulse signed-in ${tone}` });
}

async function offerDemo() {
  const { scenarios = [] } = await api("demo").catch(() => ({}));
  const picker = byId("scenario");
  picker.replaceChildren(...scenarios.map(({ name }) => html("option", { value: name }, name)));
  picker.onchange = () =>
    (byId("scenario-about").textContent = scenarios[picker.selectedIndex]?.description ?? "");
  picker.onchange();
  byId("demo").hidden = !scenarios.length;
}

async function navigate() {
  const linked = takeTokenFromAddress();
  if (linked) offerToken(linked);
  const { path, view, list } = currentRoute();
  const hasMoved = path !== shownPath;
  shownPath = path;
  if (hasMoved) openRun = null;
  followAddress(list);
  await refresh();
  if (!hasMoved) return;
  byId("main").scrollTop = 0;
  if (narrowScreen.matches && view !== "list") byId("main").focus();
}

const pressOrder = (order) => document.querySelector(`body:not(.read-only) [data-order="${order}"]`)?.click();
const KEYS = {
  "/": () => byId("search").select() || byId("search").focus(),
  j: () => moveInList(1),
  k: () => moveInList(-1),
  p: () => pressOrder("pause"),
  r: () => pressOrder("resume"),
  s: () => pressOrder("stop"),
  Escape: () => (location.hash = addressOf("/")),
};
const LIST_KEYS = { ArrowDown: 1, ArrowUp: -1, Home: -Infinity, End: Infinity };

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!document.body.dataset.view || document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey)
    return;
  if (key === "ArrowDown" && target === byId("search")) byId("runs").querySelector("a")?.focus();
  else if (target.closest("#runs") && key in LIST_KEYS) moveInList(LIST_KEYS[key]);
  else if (!target.matches("input, select, textarea") && key in KEYS) KEYS[key]();
  else return;
  event.preventDefault();
});

byId("main").addEventListener("click", ({ target }) => {
  const order = target.closest("[data-order]")?.dataset.order;
  if (order && openRun) askOrder(order, openRun);
  if (target.closest(".to-evidence")) document.querySelector(".timeline .cited")?.scrollIntoView({ block: "center" });
});

byId("demo").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    location.hash = runAddress((await api(`demo/${encodeURIComponent(byId("scenario").value)}`, {})).run);
  } catch (error) {
    toast(error.message);
  }
});

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  offerToken(byId("token").value.trim());
  byId("token").value = "";
  navigate();
});
byId("sign-out").addEventListener("click", () => {
  signOutEverywhere();
  refresh();
});
addEventListener("storage", ({ key }) => key === THEME_KEY || refresh());

const systemTheme = () => (darkSystem.matches ? "dark" : "light");
const showTheme = (theme) => (document.documentElement.dataset.theme = theme ?? systemTheme());

// Switching back to the system's colours follows the system again.
byId("theme").addEventListener("click", () => {
  const theme = showTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  stored("localStorage", THEME_KEY, theme === systemTheme() ? null : theme);
});
darkSystem.addEventListener("change", () => showTheme(stored("localStorage", THEME_KEY)));
showTheme(stored("localStorage", THEME_KEY));

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
