// A run's steps, the calls that were not sent, and what was done to it, newest first.

function timelineExtent({ timeline, steps }) {
  return timeline.length < steps
    ? `${timeline.length} of ${counted(steps, "step")}, newest first`
    : "Newest first";
}

const numberedWith = ({ lane }) => (lane === "observed" ? "wire" : lane);

function timelineView({ timeline, unsent, interventions }) {
  const lanes = [...new Set(timeline.map((step) => step.lane))];
  const entries = [
    ...timeline.flatMap((step, at) => {
      const before = timeline.findLast((other, place) => place < at && numberedWith(other) === numberedWith(step));
      const isAfterGap = (before?.cited || (before?.detail && !before.past_halt)) && step.step > before.step + 1;
      const entry = [step.at, stepEntry(step, before, lanes)];
      return isAfterGap ? [[step.at, gapEntry(before.step + 1, step.step - 1)], entry] : [entry];
    }),
    ...unsent.map((calls) => [calls.at, unsentEntry(calls)]),
    ...interventions.map((intervention) => [intervention.at, interventionEntry(intervention)]),
  ];
  const newestFirst = entries.sort((one, other) => one[0] - other[0]).reverse();
  return entries.length
    ? html(
        "ol",
        { class: "timeline" },
        newestFirst.map((entry) => entry[1]),
      )
    : null;
}

function stepEntry(step, before, lanes) {
  const tone = !step.past_halt && DECISION_TONES[step.decision];
  const outcome = step.transport === "ok" ? step.outcome : `${step.outcome} (${step.transport})`;
  const took =
    step.seconds >= 1
      ? `${step.seconds.toFixed(1)} s`
      : step.seconds && `${Math.round(step.seconds * 1000)} ms`;
  const facts = [capital(outcome), step.summary, took, lanes.length > 1 && laneName(step.lane, lanes)];
  return html(
    "li",
    { class: step.looping && (step.cited ? "looping cited" : "looping"), "data-key": `${step.lane} ${step.step} ${step.at}` },
    html("span", { class: "number", title: clockTime(step.at) }, step.step),
    html("span", { class: `dot ${stepTone(step)}` }),
    html("code", {}, step.tool),
    html(
      "span",
      { class: "marks" },
      step.past_halt && html("span", { class: "muted" }, "Would be refused"),
      tone &&
        badge(step.observed && step.decision !== "warn" ? `Would ${step.decision}` : capital(step.decision), tone),
      html("span", { class: `toned ${stepTone(step)}` }, step.grade ? wordsFor(GRADES, step.grade) : "Not judged"),
    ),
    html("p", {}, facts.filter(Boolean).join(" · ")),
    step.excerpt && html("p", { class: "excerpt" }, step.excerpt),
    tone && (step.decision !== before?.decision || before.past_halt) && html("p", { class: `said ${tone}` }, step.detail),
  );
}

const gapEntry = (first, last) =>
  html("li", { class: "gap" }, html("p", {}, first < last ? `Steps ${first}–${last} are not kept` : `Step ${first} is not kept`));

function unsentEntry({ tool, fate, count, at, until }) {
  const isRefused = fate === "refused";
  const facts = isRefused
    ? `${counted(count, "call")} not sent${count > 1 ? `, the last at ${clockTime(until)}` : ""}`
    : fate === "held"
      ? `Waiting for a resume until ${clockTime(until)}`
      : `Held for ${duration(until - at)} ${wordsFor(HOLD_ENDINGS, fate)}`;
  const tone = fate.endsWith("refused") ? "red" : "amber";
  return html(
    "li",
    { class: "unsent" },
    html("span"),
    html("span", { class: `dot ${tone}` }),
    html("code", {}, tool),
    html("span", { class: "marks muted" }, badge(isRefused ? "Refused" : "Held", tone), clockTime(at)),
    html("p", {}, facts),
  );
}

const interventionTerms = ({ cause, grant }) =>
  [cause, ...(grant ? grantTerms(grant) : []), grant?.left_alone && "left alone"].filter(Boolean);

function interventionEntry(intervention) {
  const { at, event, note } = intervention;
  const terms = interventionTerms(intervention);
  return html(
    "li",
    { class: "intervention" },
    html("span"),
    html("span", { class: "dot blue" }),
    html("strong", {}, wordsFor(EVENTS, event)),
    html("span", { class: "marks muted" }, clockTime(at)),
    terms.length > 0 && html("p", {}, terms.join(" · ")),
    note && html("p", { class: "said blue" }, note),
  );
}
