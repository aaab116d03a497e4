// The list of runs. The proxy filters and pages it, so the page holds one page however many there are.

const PAGE_SIZE = 50;
// A name, its label, and whether it is a flag or a state. Those marked rare appear once they have a run.
const FILTERS = [
  ["", "All"],
  ["halted", "Halted", "flag"],
  ["would-halt", "Would halt", "flag"],
  ["running", "Running", "state"],
  ["paused", "Paused", "state", "rare"],
  ["stopped", "Stopped", "state", "rare"],
  ["completed", "Completed", "state", "rare"],
  ["silent", "Silent", "flag", "rare"],
  ["was-halted", "Was halted", "flag", "rare"],
];

const listing = { filter: "", cursors: [], next: null };

function listPath() {
  const query = new URLSearchParams({ limit: PAGE_SIZE, sort: byId("sort").value, q: byId("search").value });
  const [name, , field] = FILTERS.find((filter) => filter[0] === listing.filter);
  if (field) query.set(field, name);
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
      run.reason &&
        html(
          "small",
          { class: `why clip toned ${whyTone}`, title: run.detail },
          wordsFor(REASONS, run.reason),
        ),
    ),
  );
}

function showList(page, overview, openId) {
  listing.next = page.next;
  patch(
    byId("filters"),
    FILTERS.flatMap((filter) => filterButton(filter, overview)),
  );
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

function filterButton([name, label, field, rare], overview) {
  const count = field ? overview[`${field}s`][name] : overview.runs;
  const isChosen = name === listing.filter;
  if (rare && !count && !isChosen) return [];
  const attributes = {
    type: "button",
    "data-key": label,
    "data-filter": name,
    "aria-pressed": String(isChosen),
  };
  return html("button", attributes, label, " ", html("span", {}, numbers.format(count)));
}

function relist(cursors = []) {
  listing.cursors = cursors;
  listing.next = null;
  byId("scroller").scrollTop = 0;
  refresh();
}

function moveInList(by) {
  const links = [...byId("runs").querySelectorAll("a")];
  let at = links.indexOf(document.activeElement);
  if (at < 0) at = links.findIndex((link) => link.ariaCurrent);
  links[Math.min(Math.max(at + by, 0), links.length - 1)]?.focus();
}

byId("search").addEventListener("input", () => relist());
byId("sort").addEventListener("change", () => relist());
byId("next").addEventListener("click", () => listing.next && relist([...listing.cursors, listing.next]));
byId("previous").addEventListener("click", () => relist(listing.cursors.slice(0, -1)));

// The overview's tiles and bars filter the list too.
document.addEventListener("click", ({ target }) => {
  const choice = target.closest("[data-filter]")?.dataset;
  if (!choice) return;
  listing.filter = choice.filter;
  byId("search").value = choice.search ?? byId("search").value;
  relist();
});
