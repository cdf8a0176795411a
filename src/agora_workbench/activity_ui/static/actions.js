// The owner's actions: stopping work, downloading, and looking at variables.

import { act, BASE } from "./api.js";
import { byId, fill, h, toast } from "./dom.js";
import { count, text } from "./format.js";
import { icon } from "./icons.js";
import { mayAct } from "./view.js";

/** Run `work` with its button disabled, and say why if it fails. */
async function pressing(button, work) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  try {
    await work();
  } catch (error) {
    toast(error.message);
  } finally {
    button.ariaDisabled = null;
  }
}

export function stopButton({ owner, session_id, job_id, batch_id }) {
  const [action, target] = job_id ? ["stop", job_id] : ["stop-batch", batch_id];
  if (!session_id || !mayAct(action, owner)) return null;
  const onclick = ({ currentTarget }) => pressing(currentTarget, () => act(action, session_id, target));
  return h("button.stop", { onclick }, icon("stop"), "Stop");
}

export function download(button, action, sessionId, name) {
  return pressing(button, async () => {
    const { path } = await act(action, sessionId, name);
    h("a", { href: new URL(`..${path}`, BASE), download: true }).click();
  });
}

export async function showVariables(sessionId) {
  const list = byId("variables-list");
  const say = (message) => fill(list, h("p.aside", null, message));
  say("Asking the kernel…");
  byId("variables-dialog").showModal();
  try {
    const { namespace, status, note } = await act("variables", sessionId);
    const isModule = (value) => value?.type === "module";
    const variables = Object.entries(namespace ?? {}).sort(([, a], [, b]) => isModule(a) - isModule(b));
    const busy = status === "busy" && "Code is running, so these are the names that the last run left.";
    const remarks = [`${count(variables.length, "variable")}.`, busy, note].filter(Boolean).join(" ");
    const row = ([name, value]) =>
      h(
        "div.variable",
        null,
        h("dt", null, h("code", null, name), h("span", null, text(value?.type))),
        !isModule(value) && h("dd", null, text(value?.repr)),
      );
    fill(list, h("p.aside", null, remarks), h("dl", null, variables.map(row)));
  } catch (error) {
    say(error.message);
  }
}
