// One run: why it stands where it does, and how it got there.

const ORDER_ICONS = { pause: "M5.5 3.5v9M10.5 3.5v9", stop: "M4 4h8v8h-8z", resume: "M5 3.2v9.6l7.5-4.8z" };

function runView(run) {
  const halts = run.findings.filter((finding) => finding.scope);
  const halt = halts.findLast((finding) => !finding.observed) ?? halts.at(-1);
  const flag = halt ? (halt.observed ? "would-halt" : "halted") : run.findings.length && "silent";
  const [label, tone] = standing({ ...run, flag, decision: halt?.decision });
  const latest = run.detail && (run.scope || !run.command?.ended_at) ? [run] : [];
  const verdicts = run.findings.length ? run.findings.toReversed() : latest;
  const nothing = (text) => html("p", { class: "empty" }, text);
  return html(
    "div",
    { "data-key": `run ${run.run}` },
    html(
      "div",
      { class: "run-head" },
      html("h1", {}, run.run),
      badge(label, tone, "state"),
      html(
        "div",
        { class: "buttons" },
        orderButton("pause", { disabled: run.state === "paused" || run.state === "stopped" }),
        orderButton("stop", { disabled: run.state === "stopped" }),
        run.may_be_a_false_alarm && falseAlarmButton(),
        orderButton("resume", { class: halt && !halt.observed && "primary" }),
      ),
    ),
    run.command && html("p", { class: "muted command" }, commandLine(run)),
    verdicts.map((verdict) => findingView(verdict)),
    runNotices(run).map(([text, noticeTone]) => html("p", { class: `notice ${noticeTone}` }, text)),
    factsView(run),
    html(
      "div",
      { class: "panels", "data-key": "panels" },
      card(
        "Calls",
        colourKey({ red: "Looping" }),
        run.graph.nodes.length ? graphView(run.graph) : nothing("No tool calls yet."),
      ),
      card(
        "Timeline",
        html("span", { class: "muted" }, timelineExtent(run)),
        timelineView(run) ?? nothing("No steps yet."),
      ),
    ),
  );
}

function commandLine({ command, started_at }) {
  const at = command.ended_at && clockTime(command.ended_at);
  const how = command.exit_status === null ? `killed after ${at}` : `ended at ${at} with status ${command.exit_status}`;
  const ended = at ? `, ${how}` : "";
  return `${commandTerms(command)}, began at ${clockTime(started_at)}${ended}.`;
}

const orderButton = (order, attributes) =>
  html(
    "button",
    {
      type: "button",
      "data-order": order,
      "aria-keyshortcuts": order[0],
      title: `Key: ${order[0]}`,
      ...attributes,
    },
    svg(
      "svg",
      { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" },
      svg("path", { d: ORDER_ICONS[order] }),
    ),
    capital(order),
  );

function findingView(verdict) {
  const { decision, scope, evidence, until, observed } = verdict;
  const done = `${observed ? "would be " : ""}${decision === "stop" ? "stopped" : "paused"}`;
  const told = observed ? "Would be told to change course" : "Told to change course";
  const heading = scope ? `${wordsFor(SCOPES, scope)} ${done}` : decision === "replan" ? told : "Warning";
  const facts = [
    evidence.length && `Evidence: step${evidence.length > 1 ? "s" : ""} ${ranges(evidence)}.`,
    until && `Ends by itself at ${clockTime(until)}.`,
    verdict.advice && !observed && `The agent is told: “${verdict.advice}”`,
  ].filter(Boolean);
  const tone =
    scope && observed
      ? "violet"
      : verdict.reason === "operator" && decision === "pause"
        ? "amber"
        : DECISION_TONES[decision];
  return html(
    "section",
    { class: `notice finding ${tone}` },
    html("h2", {}, `${heading} · ${wordsFor(REASONS, verdict.reason)}`),
    html("p", { class: "detail" }, verdict.detail),
    facts.length > 0 && html("p", { class: "muted" }, facts.join(" ")),
    evidence.length > 0 && html("button", { type: "button", class: "to-evidence" }, "Show the evidence"),
  );
}

function reviewTerms({ questions, tokens, cost, is_estimate, latest }) {
  const last = latest.at(-1);
  const used = `${is_estimate ? "about " : ""}${counted(tokens, "token")}, ${dollars(cost)}`;
  const opinion = last ? ` After step ${last.step}: ${last.verdict}.${last.why && ` “${last.why}”`}` : "";
  return `${counted(questions, "question")} to the reviewer (${used}).${opinion}`;
}

function runNotices(run) {
  const unannounced = run.spent_budgets.filter(
    ({ reason }) => !run.findings.some((one) => one.reason === reason),
  );
  const held = run.unsent.filter(({ fate }) => fate === "held");
  const limits = run.budgets.filter(({ name }) => name).map(budgetTerms).filter(Boolean);
  const granted = grantTerms(run.grant);
  return [
    held.length && [
      `${counted(held.length, "call")} ${held.length > 1 ? "are" : "is"} held, waiting for a resume.` +
        ` ${held.length > 1 ? "The first" : "It"} will be refused at ${clockTime(Math.min(...held.map((call) => call.until)))}.`,
      "amber",
    ],
    run.reviews.questions && [reviewTerms(run.reviews), "grey"],
    run.undelivered_note && [`Waiting for the agent’s next call: “${run.undelivered_note}”`, "blue"],
    granted.length && [`Allowed beyond its limits: ${granted.join(", ")}.`, "blue"],
    limits.length && [`Limits of ${limits.join("; ")}.`, "grey"],
    ...unannounced.map(({ detail }) => [
      `${detail} That budget is spent, so resume it with more or it halts again.`,
      "amber",
    ]),
    run.observed && [
      "This run is only observed. Nothing is refused, not even after a pause or a stop.",
      "grey",
    ],
    !run.observed &&
      run.findings.some((one) => one.observed) && [
        "The upstream behind that is only observed, so its calls go through. Other upstreams are enforced.",
        "grey",
      ],
    run.grant.left_alone && [
      "This run is left alone: its calls are not judged for loops.",
      "blue",
    ],
  ].filter(Boolean);
}

const stepTone = (step) => (step.progress ? "green" : step.looping ? "red" : "grey");

function factsView(run) {
  const { tokens, cost, estimated_tokens, estimated_cost } = run.spend;
  const limit = run.budgets.find(({ scope }) => scope === "run") ?? {};
  const of = (value, most, write) => [write(value), most && html("small", { class: "muted" }, ` of ${write(most)}`)];
  const facts = [
    ["Steps", of(run.steps, limit.steps, numbers.format)],
    (tokens || limit.tokens) && [estimated_tokens ? "Tokens, estimated" : "Tokens", of(tokens, limit.tokens, numbers.format)],
    (tokens || limit.cost) && [estimated_cost ? "Cost, estimated" : "Cost", of(cost, limit.cost, dollars)],
    run.refused && ["Refused", counted(run.refused, "call")],
    run.started_at && [
      "Lasted",
      of(run.updated_at - run.started_at, limit.run_time, limit.run_time ? exactDuration : duration),
    ],
    run.started_at && ["Last progress", run.grant.left_alone ? "Not judged" : ago(run.progress_at)],
  ].filter(Boolean);
  const latest = run.timeline.slice(-100);
  const label = `${latest.filter((step) => step.progress).length} of the last ${counted(latest.length, "step")} brought progress`;
  return html(
    "div",
    { class: "card facts", "data-key": "facts" },
    facts.map(([name, value]) => html("dl", {}, html("dt", {}, name), html("dd", {}, value))),
    html(
      "div",
      { class: "strip", role: "img", "aria-label": label, title: label },
      latest.map((step) => html("i", { class: stepTone(step) })),
    ),
  );
}
