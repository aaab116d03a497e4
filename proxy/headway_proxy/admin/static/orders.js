// The dialog that pauses, stops or resumes a run.

const ORDERS = {
  pause: "Its calls are refused, or held if a hold is set, until someone resumes it.",
  stop: "Its calls are refused, held ones too, until someone resumes it.",
  resume: "Every halt is lifted and the count starts afresh.",
};

const orderForm = byId("order-form");
let asked = null; // The order, its id, and the run as the operator last saw it.

function askOrder(order, run) {
  asked = { order, run, id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  orderForm.reset();
  orderForm.elements.leave_alone.checked = run.grant.left_alone;
  Object.assign(byId("resume-fields"), { hidden: order !== "resume", disabled: order !== "resume" });
  byId("order-title").textContent = `${capital(order)} ${run.run}`;
  byId("order-about").textContent = ORDERS[order];
  showOrderError("");
  byId("order-submit").textContent = `${capital(order)} run`;
  byId("order-submit").classList.toggle("red", order === "stop");
  warnOfSpentBudgets();
  byId("order").showModal();
}

function warnOfSpentBudgets() {
  const unmet = asked.run.spent_budgets.filter(
    ({ needs }) => !(parseFloat(orderForm.elements[needs]?.value) > 0),
  );
  const warnings = unmet.map(({ detail, needs }) => `${detail} Without ${needs.replace("_", " ")}, it will halt again.`);
  if (asked.run.findings.some(({ reason }) => reason === "quota"))
    warnings.push("A quota paused this run, so a resume alone will not help. Add to the quota in the Overview.");
  byId("order-warning").hidden = !warnings.length;
  byId("order-warning").textContent = warnings.join(" ");
}

// `field` is the API's name for the one at fault.
function showOrderError(text, field) {
  const input = orderForm.elements[field === "cause" ? "why" : field];
  for (const one of orderForm.elements) one.ariaInvalid = one === input ? "true" : null;
  const label = input?.labels[0].firstChild.data.replace(/,.*/, "").trim();
  byId("order-error").textContent = label ? `${label}: ${text}.` : text;
  input?.focus();
}

function orderBody() {
  const { why, note, leave_alone: leaveAlone, ...extras } = Object.fromEntries(new FormData(orderForm));
  const body = { cause: why.trim() ? `Dashboard: ${why.trim()}` : "Dashboard", id: asked.id };
  if (asked.order !== "resume") return body; // A halt is safe whatever has happened meanwhile.
  for (const [name, value] of Object.entries(extras)) {
    if (value.trim()) body[name] = name === "extra_time" ? value : Number(value);
  }
  return { ...body, note, leave_alone: Boolean(leaveAlone), if_revision: asked.run.revision };
}

// Says what has happened since the dialog opened. Once the operator has seen that, the order may go.
async function showChanges() {
  const [seen, run] = [asked.run, await api(runPath(asked.run.run))];
  const since = (field) => {
    const known = new Set(seen[field].map((one) => JSON.stringify(one)));
    return run[field].filter((one) => !known.has(JSON.stringify(one)));
  };
  const changes = [
    ...since("interventions")
      .filter(({ event }) => event in ORDERS)
      .map((one) => `${EVENTS[one.event]} at ${clockTime(one.at)} (${interventionTerms(one).join(", ")}).`),
    ...since("findings").flatMap(({ reason, detail }) => (reason === "operator" ? [] : detail)),
  ];
  asked.run = run;
  if (run.grant.left_alone !== seen.grant.left_alone) orderForm.elements.leave_alone.checked = run.grant.left_alone;
  warnOfSpentBudgets();
  showOrderError(["Not resumed, because the run has changed since you opened this.", ...changes].join(" "));
  byId("order-submit").textContent = "Resume anyway";
  byId("order-cancel").focus(); // A second Enter must not be taken for consent.
}

async function showFailure({ status, message, problem }) {
  if (problem?.error?.code === "run-changed") return showChanges().catch(showFailure);
  const mayHaveArrived = !status || status > 500;
  const advice = " The order may have arrived. It is safe to send it again from here.";
  showOrderError(problem?.hint ?? (mayHaveArrived ? message + advice : message), problem?.field);
}

function outcomeOf(run) {
  const limits = asked.order === "resume" ? run.budgets.map(budgetTerms).filter(Boolean) : [];
  const warnings = run.warnings.map((warning) => warning.replaceAll("extra_", "extra ").replace(/ To give it twice.*/, ""));
  return [`${run.run} is ${run.state}.`, limits.length ? `Its limits: ${limits.join("; ")}.` : [], warnings].flat();
}

orderForm.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (orderForm.ariaBusy) return;
  const unread = [...orderForm.elements].find((input) => input.validity.badInput); // Its value would be empty.
  if (unread) return showOrderError("expected a number", unread.name);
  orderForm.ariaBusy = "true";
  try {
    const run = await api(`${runPath(asked.run.run)}/${asked.order}`, orderBody());
    byId("order").close();
    byId("main").focus({ preventScroll: true }); // The button that opened the dialog may now be disabled.
    toast(outcomeOf(run).join(" "));
    refresh();
  } catch (error) {
    await showFailure(error);
  } finally {
    orderForm.ariaBusy = null;
  }
});
orderForm.addEventListener("input", warnOfSpentBudgets);
orderForm.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.repeat && (event.ctrlKey || event.metaKey)) orderForm.requestSubmit();
});
// The second half of a double click must not answer a question that the first has raised.
byId("order-submit").addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
byId("order-cancel").addEventListener("click", () => byId("order").close());
