// The button that resumes a wrongly halted run, and the dialog with the rule that would have spared it.

const falseAlarmButton = () => html("button", { type: "button", id: "false-alarm" }, "False alarm");

function showRemedy(title, rule, remarks) {
  byId("remedy-title").textContent = title;
  byId("remedy-rule").textContent = rule ?? "";
  for (const id of ["remedy-about", "remedy-rule", "remedy-select"]) byId(id).hidden = !rule;
  byId("remedy-remarks").textContent = remarks.join(" ");
  if (!byId("remedy").open) byId("remedy").showModal();
}

let isDisputing = false;

byId("main").addEventListener("click", async ({ target }) => {
  if (!target.closest("#false-alarm") || !openRun || isDisputing) return;
  const { run: id, revision } = openRun;
  isDisputing = true;
  showRemedy(`Replaying ${id}…`, null, []);
  try {
    const run = await api(`${runPath(id)}/false-alarm`, { cause: "Dashboard", if_revision: revision });
    const warnings = run.warnings.map((warning) => warning.replaceAll("extra_", "extra "));
    showRemedy(`${id} was resumed`, run.rule, [...run.remarks, ...warnings]);
  } catch (error) {
    showRemedy(error.status ? `${id} was not resumed` : `${id} may not have been resumed`, null, [error.message]);
  } finally {
    isDisputing = false;
  }
  refresh();
});

// The clipboard is only for secure pages, so the rule is selected too.
byId("remedy-select").addEventListener("click", () => {
  getSelection().selectAllChildren(byId("remedy-rule"));
  navigator.clipboard?.writeText(byId("remedy-rule").textContent).catch(() => {});
});
