// Light or dark: the system's choice until the viewer makes one.

const system = matchMedia("(prefers-color-scheme: dark)");
const listeners = [];

export const currentTheme = () => document.documentElement.dataset.theme ?? (system.matches ? "dark" : "light");

export function onThemeChange(listener) {
  listeners.push(listener);
  system.addEventListener("change", listener);
}

export function toggleTheme() {
  const theme = currentTheme() === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("agora-theme", theme);
  for (const listener of listeners) listener();
}
