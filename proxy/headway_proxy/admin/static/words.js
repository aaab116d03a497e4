// Headway's codes in plain words. A code that is not listed is shown as it is.
// REASONS comes from queries.py, since the search must find the words that a row shows.

const GRADES = {
  progress: "Progress",
  quiet: "Acknowledged",
  check: "Checked again",
  wait: "Waited",
  hasty: "Too soon",
  repeat: "Same answer",
  reworded: "Reworded",
  stale: "Nothing new",
};
const EVENTS = {
  pause: "Paused",
  resume: "Resumed",
  stop: "Stopped",
  lapse: "Pause ended",
  progress: "Progress reported",
  complete: "Completed",
};
const HOLD_ENDINGS = {
  "held-released": "until the pause ended",
  "held-refused": "and then refused",
  "held-dropped": "until the agent hung up",
};
const SCOPES = {
  calls: "Some calls",
  upstream: "One upstream",
  conversation: "One conversation",
  run: "Run",
};
const STATE_TONES = { running: "green", paused: "amber", stopped: "red", completed: "blue" };
const DECISION_TONES = { warn: "amber", replan: "violet", pause: "red", stop: "red" };

const wordsFor = (table, code) => (Object.hasOwn(table, code) ? table[code] : code);
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// The label and tone of a run, from its row in the list.
function standing({ state, flag, decision, command }) {
  if (flag === "would-halt") return [`Would ${state === "stopped" ? "stop" : decision}`, "violet"];
  if (state === "running" && flag === "halted") return [command?.ended_at ? "Halted, ended" : "Partly halted", "amber"];
  if (state === "running" && command?.ended_at) return ["Ended", "grey"];
  if (flag === "silent") return ["Silent", "amber"];
  return [capital(state), STATE_TONES[state] ?? "grey"];
}

const numbers = new Intl.NumberFormat("en");
const compactNumbers = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const times = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

const counted = (count, noun) => `${numbers.format(count)} ${noun}${count === 1 ? "" : "s"}`;

// Cents, and further digits up to the fourth that counts: $12.35, $0.015.
function dollars(amount) {
  const digits = Math.min(Math.max(3 - Math.floor(Math.log10(amount)), 2), 6);
  return `$${amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: digits })}`;
}

const usage = ({ steps, tokens, cost, estimated_tokens, estimated_cost }) =>
  [
    counted(steps, "step"),
    tokens && `${estimated_tokens ? "~" : ""}${compactNumbers.format(tokens)} tokens`,
    cost && `${estimated_cost ? "~" : ""}${dollars(cost)}`,
  ].filter(Boolean);

const commandTerms = ({ program, folder }) => `${program} in ${folder}`;

function duration(seconds) {
  const [unit, length] = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ].find((pair) => seconds >= 2 * pair[1]) ?? ["s", 1];
  return `${Math.round(seconds / length)} ${unit}`;
}

// A limit is never rounded: 150 is "2 min 30 s".
function exactDuration(seconds) {
  const whole = Math.round(seconds);
  const parts = { h: Math.floor(whole / 3600), min: Math.floor(whole / 60) % 60, s: whole % 60 };
  const written = Object.entries(parts).flatMap(([unit, count]) => (count ? `${count} ${unit}` : []));
  return whole < 120 ? `${whole} s` : written.join(" ");
}

// A grant or a budget.
const amounts = ({ steps, tokens, cost }) =>
  [steps && counted(steps, "step"), tokens && counted(tokens, "token"), cost && dollars(cost)].filter(Boolean);

const grantTerms = (grant) => [
  ...amounts(grant).map((amount) => `+${amount}`),
  ...grant.rules,
  ...(grant.run_time ? [`may last ${exactDuration(grant.run_time)}`] : []),
];

function budgetTerms(budget) {
  const terms = [...amounts(budget), budget.run_time && exactDuration(budget.run_time)].filter(Boolean);
  return terms.length ? `${budget.name ? `${budget.name}: ` : ""}${terms.join(", ")}` : "";
}

function ago(moment) {
  const seconds = Date.now() / 1000 - moment;
  return seconds < 5 ? "just now" : `${duration(seconds)} ago`;
}

function clockTime(moment) {
  const date = new Date(moment * 1000);
  return (date.toDateString() === new Date().toDateString() ? times : dates).format(date);
}

// [2, 3, 4, 7] is "2–4, 7".
function ranges(steps) {
  const spans = [];
  for (const step of steps) {
    if (spans.at(-1)?.[1] === step - 1) spans.at(-1)[1] = step;
    else spans.push([step, step]);
  }
  return spans.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
}
