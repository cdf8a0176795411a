// What the viewer is looking at. It lives in the address, so that every view can be linked to and gone back to.

const KEYS = ["server", "session", "failures", "q", "event"];
const listeners = [];

export function currentView() {
  const values = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(KEYS.map((key) => [key, values.get(key) ?? ""]));
}

export const addressOf = (view) => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;

/** The address of the current view with other filters. */
export const addressWith = (changes) => addressOf({ ...currentView(), event: "", ...changes });

export function changeView(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressWith(changes));
  for (const listener of listeners) listener();
}

export function onViewChange(listener) {
  listeners.push(listener);
  addEventListener("hashchange", listener);
}

/** What the server last said of itself, the viewer and their sessions. */
export const overview = { sessions: [], servers: [], running: [], actions: [], viewer: {} };

export const mayAct = (action, owner) =>
  overview.actions.includes(action) && (!overview.viewer.signed_in || overview.viewer.identity === owner);
