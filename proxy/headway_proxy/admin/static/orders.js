// The dialog that pauses, stops or resumes a run.

const ORDERS = {
  pause: "Its calls are refused, or held if a hold is set, until someone resumes it.",
  stop: "Its calls are refused, held ones too, until someone resumes it.",
  resume: "Every halt is lifted and the count starts afresh.",
};

const orderForm = byId("order-form");
let asked = null; // The order, and the run as it stood when the dialog opened.

function askOrder(order, run) {
  asked = { order, run };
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
  byId("order-warning").hidden = !unmet.length;
  byId("order-warning").textContent = unmet
    .map(({ detail, needs }) => `${detail} Without ${needs.replace("_", " ")}, it will halt again.`)
    .join(" ");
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
  const body = { cause: why.trim() ? `Dashboard: ${why.trim()}` : "Dashboard" };
  if (asked.order !== "resume") return body;
  for (const [name, value] of Object.entries(extras)) {
    if (value.trim()) body[name] = name === "extra_time" ? value : Number(value);
  }
  return { ...body, note, leave_alone: Boolean(leaveAlone) };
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
    toast(run.warnings.join(" ").replaceAll("extra_", "extra ") || `${run.run} is ${run.state}.`);
    refresh();
  } catch (error) {
    showOrderError(error.problem?.hint ?? error.message, error.problem?.field);
  } finally {
    orderForm.ariaBusy = null;
  }
});
orderForm.addEventListener("input", warnOfSpentBudgets);
orderForm.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) orderForm.requestSubmit();
});
byId("order-cancel").addEventListener("click", () => byId("order").close());
