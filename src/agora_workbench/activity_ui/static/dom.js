// Building elements. Strings always become text nodes: nothing on this page parses markup.

export const byId = (id) => document.getElementById(id);

/** `h("a.file", {href}, "name")`. Attributes named `on…` are listeners; false and null children are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

const signatures = new WeakMap();

/** Refill an element only when `signature` has changed, so that focus, selection and a click under way survive. */
export function refill(element, signature, build) {
  const text = JSON.stringify(signature);
  if (signatures.get(element) === text) return;
  signatures.set(element, text);
  fill(element, build());
}

let toastTimer;

export function toast(message) {
  const element = byId("toast");
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 2500 + 40 * message.length);
}

export async function copy(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    toast(`${what} copied`);
  } catch {
    toast("The browser allows copying only on HTTPS and localhost.");
  }
}

/** Call `work` at most once in `milliseconds`, and always once more after the last request. */
export function throttled(work, milliseconds) {
  let state = "idle";
  const request = async () => {
    if (state !== "idle") return void (state = "wanted");
    state = "busy";
    try {
      await work();
    } finally {
      setTimeout(() => {
        const wanted = state === "wanted";
        state = "idle";
        if (wanted) request();
      }, milliseconds);
    }
  };
  return request;
}
