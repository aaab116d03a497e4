// The list of runs. The proxy filters and pages it, so the page holds one page however many there are.

const PAGE_SIZE = 50;
// A label, and what it asks the list for. Those marked rare appear once they have a run.
const FILTERS = [
  ["All"],
  ["Halted", "flag", "halted"],
  ["Would halt", "flag", "would-halt"],
  ["Running", "state", "running"],
  ["Paused", "state", "paused", "rare"],
  ["Stopped", "state", "stopped", "rare"],
  ["Completed", "state", "completed", "rare"],
  ["Silent", "flag", "silent", "rare"],
  ["Was halted", "flag", "was-halted", "rare"],
];

const listing = { query: "", cursors: [], next: null };

function listPath(list) {
  const query = new URLSearchParams({ ...list, limit: PAGE_SIZE });
  if (listing.cursors.length) query.set("cursor", listing.cursors.at(-1));
  return `runs?${query}`;
}

function runRow(run, openId) {
  const [label, tone] = standing(run);
  const isFlagged = run.flag && run.flag !== "was-halted";
  const whyTone = isFlagged ? tone : DECISION_TONES[run.decision];
  return html(
    "li",
    { "data-key": run.run },
    html(
      "a",
      { href: runAddress(run.run), "aria-current": run.run === openId && "page" },
      html("strong", { class: "clip", title: run.run }, run.run),
      badge(label, tone, "state"),
      html("small", { class: "muted clip" }, usage(run).join(" · ")),
      html("small", { class: "muted" }, ago(run.updated_at)),
      run.command &&
        html("small", { class: "why muted clip", title: commandTerms(run.command) }, commandTerms(run.command)),
      run.reason &&
        (run.scope || !run.command?.ended_at) &&
        html(
          "small",
          { class: `why clip toned ${whyTone}`, title: run.detail },
          wordsFor(REASONS, run.reason),
        ),
    ),
  );
}

function showList(page, overview, { id: openId, list }) {
  listing.next = page.next;
  patch(byId("filters"), filterButtons(list, overview));
  patch(
    byId("runs"),
    page.runs.map((run) => runRow(run, openId)),
  );
  // The list is one stop for Tab; the arrow keys move within it.
  const links = [...byId("runs").querySelectorAll("a")];
  const entry =
    links.find((link) => link === document.activeElement) ?? links.find((link) => link.ariaCurrent);
  for (const link of links) link.tabIndex = link === (entry ?? links[0]) ? 0 : -1;
  byId("no-runs").hidden = page.runs.length > 0;
  byId("no-runs").textContent = overview.runs ? "No run matches." : "No runs yet.";
  const before = listing.cursors.length * PAGE_SIZE;
  const isPaged = Boolean(before || page.next);
  byId("range").textContent = isPaged
    ? `${numbers.format(before + 1)}–${numbers.format(before + page.runs.length)} of ${numbers.format(page.total)}`
    : counted(page.total, "run");
  Object.assign(byId("previous"), { hidden: !isPaged, disabled: !before });
  Object.assign(byId("next"), { hidden: !isPaged, disabled: !page.next });
}

function filterButtons(list, overview) {
  const button = (label, field, value, isChosen, aside) =>
    html(
      "button",
      { type: "button", "data-key": label, name: field, value, "aria-pressed": String(isChosen) },
      html("strong", { class: "clip" }, label),
      " ",
      html("span", {}, aside),
    );
  const fixed = FILTERS.flatMap(([label, field, value, rare]) => {
    const count = field ? overview[`${field}s`][value] : overview.runs;
    const isChosen = field ? list[field] === value : FILTER_FIELDS.every((name) => !list[name]);
    return rare && !count && !isChosen ? [] : button(label, field, value, isChosen, numbers.format(count));
  });
  // What a bar of the overview has chosen. Pressing it goes back to all.
  const fromBars = [list.reason && wordsFor(REASONS, list.reason), list.tool].filter(Boolean);
  return [...fixed, ...fromBars.map((label) => button(label, null, null, true, "×"))];
}

function turnTo(cursors) {
  Object.assign(listing, { cursors, next: null });
  byId("scroller").scrollTop = 0;
}

function followAddress(list) {
  if (byId("search").value !== (list.q ?? "")) byId("search").value = list.q ?? "";
  byId("sort").value = list.sort ?? "";
  const query = addressOf("", list);
  if (query !== listing.query) turnTo([]);
  listing.query = query;
}

// Typing replaces the history's entry, and any other change adds one.
function changeList(changes, how = "pushState") {
  const { path, list } = currentRoute();
  history[how](null, "", addressOf(path, { ...list, ...changes }));
  navigate();
}

function moveInList(by) {
  const links = [...byId("runs").querySelectorAll("a")];
  let at = links.indexOf(document.activeElement);
  if (at < 0) at = links.findIndex((link) => link.ariaCurrent);
  links[Math.min(Math.max(at + by, 0), links.length - 1)]?.focus();
}

byId("search").addEventListener("input", ({ target }) => changeList({ q: target.value }, "replaceState"));
byId("sort").addEventListener("change", ({ target }) => changeList({ sort: target.value }));
byId("filters").addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button) changeList(Object.fromEntries(FILTER_FIELDS.map((name) => [name, name === button.name && button.value])));
});
byId("next").addEventListener("click", () => {
  if (listing.next) turnTo([...listing.cursors, listing.next]);
  refresh();
});
byId("previous").addEventListener("click", () => {
  turnTo(listing.cursors.slice(0, -1));
  refresh();
});
