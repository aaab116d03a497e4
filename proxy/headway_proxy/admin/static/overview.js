// What was halted, or would have been.

const KEY_HINTS = {
  "/": "search",
  j: "next",
  k: "previous",
  Enter: "open",
  p: "pause",
  r: "resume",
  s: "stop",
};

function overviewView(overview) {
  const { flags, states, avoidable } = overview;
  const total = `${counted(overview.runs, "run")} that Headway still remembers: ${usage(overview.used).join(", ")}.`;
  const tiles = [
    [{ flag: "halted" }, "Halted", flags.halted, "red", "Calls are being refused"],
    [{ flag: "would-halt" }, "Would halt", flags["would-halt"], "violet", "Observed, not refused"],
    [{ flag: "was-halted" }, "Was halted", flags["was-halted"], "blue", "Resumed, or the pause ended"],
    [
      { state: "running" },
      "Running",
      states.running,
      "green",
      states.completed ? `And ${numbers.format(states.completed)} completed` : "Partly halted ones too",
    ],
  ];
  return html(
    "div",
    { "data-key": "overview" },
    html("div", {}, html("h1", {}, "Overview"), overview.runs > 0 && html("p", { class: "muted" }, total)),
    html("div", { class: "tiles" }, tiles.map(tile)),
    avoidable.steps + avoidable.tokens > 0 &&
      html(
        "p",
        { class: "notice violet" },
        "Observed runs went on for ",
        html("strong", {}, usage(avoidable).join(", ")),
        " after the point where Headway would have halted them.",
      ),
    overview.quotas && quotaCard(overview.quotas),
    overview.latest.length > 0 &&
      card("Latest halts", null, html("ul", { class: "runs" }, overview.latest.map(haltRow))),
    overview.days.length > 0 && card("By day", null, dayTable(overview.days)),
    overview.reasons.length
      ? html(
          "div",
          { class: "pair" },
          haltBars("reason", overview.reasons, (name) =>
            html("span", { class: "clip" }, wordsFor(REASONS, name)),
          ),
          haltBars("tool", overview.tools, (name) =>
            html("code", { class: "clip", title: name }, name),
          ),
        )
      : html("p", { class: "card empty" }, overview.runs ? "Nothing has been halted." : firstCallHint()),
    html(
      "p",
      { class: "keys muted" },
      Object.entries(KEY_HINTS).map(([key, does]) => html("span", {}, html("kbd", {}, key), does)),
    ),
  );
}

const firstCallHint = () => [
  "A run appears with its first call. Point an agent at ",
  html("code", {}, "/r/<run>/<upstream>/"),
  " on the proxy's port.",
];

function dayTable(days) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const about = (estimate, text) => `${estimate ? "~" : ""}${text}`;
  const rows = days.map((one) =>
    row("td", [
      one.day,
      ...[one.runs, one.halted, one.steps].map(numbers.format),
      about(one.estimated_tokens, numbers.format(one.tokens)),
      about(one.estimated_cost, dollars(one.cost)),
    ]),
  );
  const headings = row("th", ["Day", "Runs", "Halted", "Steps", "Tokens", "Cost"]);
  return html("div", { class: "days" }, html("table", {}, headings, rows));
}

const haltRow = (run) =>
  html(
    "li",
    { "data-key": run.run },
    html(
      "a",
      { href: runAddress(run.run) },
      html("strong", { class: "clip" }, run.run),
      badge(...standing(run), "state"),
      html("small", { class: "muted" }, run.detail),
      html("small", { class: "muted" }, ago(run.updated_at)),
    ),
  );

const tile = ([filter, label, count, tone, about]) =>
  html(
    "a",
    { class: `card tile ${count ? tone : "grey"}`, href: filterAddress(filter) },
    html("span", {}, label),
    html("strong", {}, numbers.format(count)),
    html("small", {}, about),
  );

function haltBars(field, groups, nameOf) {
  const all = groups.reduce((sum, group) => sum + group.halted + group.would_halt, 0);
  const bar = (count, tone) =>
    count > 0 && html("i", { class: tone, style: { width: `${(100 * count) / all}%` } });
  const rows = groups.map(({ name, halted, would_halt: wouldHalt }) => {
    const counts = [
      halted && `${numbers.format(halted)} halted`,
      wouldHalt && `${numbers.format(wouldHalt)} would halt`,
    ];
    return html(
      "li",
      { "data-key": name },
      html(
        "a",
        { href: filterAddress({ [field]: name }) },
        nameOf(name),
        html("small", {}, counts.filter(Boolean).join(" · ")),
        html("span", { class: "meter" }, bar(halted, "red"), bar(wouldHalt, "violet")),
      ),
    );
  });
  const key = colourKey({ red: "Halted", violet: "Would halt" });
  return card(
    `Halts by ${field}`,
    key,
    rows.length ? html("ul", { class: "bars" }, rows) : html("p", { class: "empty" }, "None."),
  );
}
