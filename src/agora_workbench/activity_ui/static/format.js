// Values as people read them. Events come from outside, so any field may hold any JSON value.

export const text = (value) => (value == null ? "" : typeof value === "object" ? JSON.stringify(value) : String(value));
export const list = (value) => (Array.isArray(value) ? value.filter((item) => item != null) : []);
export const amount = (value) => (typeof value === "number" ? value : 0);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function duration(milliseconds) {
  if (typeof milliseconds !== "number") return "";
  if (milliseconds < 9.95) return `${milliseconds.toFixed(1)} ms`;
  if (milliseconds < 999.5) return `${Math.round(milliseconds)} ms`;
  if (milliseconds < 59_950) return `${(milliseconds / 1000).toFixed(1)} s`;
  return elapsed(milliseconds / 1000);
}

export function elapsed(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

export function size(bytes) {
  if (typeof bytes !== "number") return "";
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export function moment(timestamp) {
  const date = new Date(timestamp * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? clock.format(date) : `${day.format(date)}, ${clock.format(date)}`;
}

export function age(timestamp) {
  const minutes = Math.floor((Date.now() / 1000 - timestamp) / 60);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h` : day.format(timestamp * 1000);
}

/** The ids of one server begin alike, so their ends tell them apart. */
export const shortId = (id) => (text(id).length > 16 ? text(id).slice(-6) : text(id));

/** Characters that reorder text can make code or a file name read as something else, so they are spelled out. */
export const undisguised = (value) =>
  value.replace(/[\u202a-\u202e\u2066-\u2069]/g, (mark) => `⟨U+${mark.codePointAt(0).toString(16).toUpperCase()}⟩`);

/** Output as a terminal would leave it: without escape codes, and with only the last state of a progress bar. */
export function terminalText(value) {
  return text(value)
    .replace(/\x1b\[[0-9;?]{0,32}[A-Za-z]/g, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n")
    .trimEnd();
}
