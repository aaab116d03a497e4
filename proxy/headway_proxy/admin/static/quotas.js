// What is left of each quota, and the dialog that adds to one.

const QUOTA_TONES = { open: "green", "nearly spent": "amber", spent: "red" };

const quotaForm = byId("quota-form");
let shownQuotas = [];
let addition = null; // The quota as the operator saw it, and the order's id.

const quotaLeft = (quota) =>
  [
    quota.max_cost && `${dollars(quota.cost_left)} of ${dollars(quota.max_cost)}`,
    quota.max_tokens && `${numbers.format(quota.tokens_left)} of ${counted(quota.max_tokens, "token")}`,
  ]
    .filter(Boolean)
    .join(" and ") + " left";

function quotaCard({ quotas, total }) {
  shownQuotas = quotas;
  const more = total > quotas.length && html("span", { class: "muted" }, `The fullest of ${numbers.format(total)}`);
  return total > 0 && card("Quotas", more, html("ul", { class: "quotas" }, quotas.map(quotaRow)));
}

function quotaRow(quota) {
  const share = Math.max(quota.cost / (quota.max_cost ?? Infinity), quota.tokens / (quota.max_tokens ?? Infinity));
  const tone = QUOTA_TONES[quota.state] ?? "grey";
  return html(
    "li",
    { "data-key": quota.name },
    html("span", {}, html("code", {}, quota.name), " ", quota.state !== "open" && badge(capital(quota.state), tone)),
    html("button", { type: "button", "data-quota": quota.name, "aria-label": `Add to ${quota.name}` }, "Add"),
    html("small", { class: "muted" }, `${quotaLeft(quota)}, until ${clockTime(quota.ends_at)}`),
    html("span", { class: "meter" }, share > 0 && html("i", { class: tone, style: { width: `${100 * Math.min(share, 1)}%` } })),
  );
}

byId("main").addEventListener("click", ({ target }) => {
  const quota = shownQuotas.find(({ name }) => name === target.closest("[data-quota]")?.dataset.quota);
  if (!quota) return;
  addition = { quota, id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  quotaForm.reset();
  quotaForm.elements.extra_cost.parentNode.hidden = !quota.max_cost;
  quotaForm.elements.extra_tokens.parentNode.hidden = !quota.max_tokens;
  byId("quota-title").textContent = `Add to ${quota.name}`;
  byId("quota-about").textContent = `${quotaLeft(quota)}. What you add lasts until ${clockTime(quota.ends_at)}.`;
  byId("quota-error").textContent = "";
  byId("quota").showModal();
});

quotaForm.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (quotaForm.ariaBusy) return;
  const { extra_cost: cost, extra_tokens: tokens, why } = Object.fromEntries(new FormData(quotaForm));
  if (!(Number(cost) || Number(tokens))) return (byId("quota-error").textContent = "Enter an amount.");
  quotaForm.ariaBusy = "true";
  try {
    const { quota, warnings } = await api(`quotas/${encodeURIComponent(addition.quota.name)}/add`, {
      extra_cost: Number(cost),
      extra_tokens: Number(tokens),
      cause: why.trim() ? `Dashboard: ${why.trim()}` : "Dashboard",
      id: addition.id,
      if_ends_at: addition.quota.ends_at,
    });
    byId("quota").close();
    toast([`${quota.name} has ${quotaLeft(quota)}.`, ...warnings.map((one) => one.replace(/ To give it twice.*/, ""))].join(" "));
    refresh();
  } catch ({ status, message, problem }) {
    const advice = !status || status > 500 ? " It may have been added. It is safe to send it again from here." : "";
    byId("quota-error").textContent = problem?.hint ? `${capital(problem.hint)}.` : message + advice;
  } finally {
    quotaForm.ariaBusy = null;
  }
});
byId("quota-cancel").addEventListener("click", () => byId("quota").close());
