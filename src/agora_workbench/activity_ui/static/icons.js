// Line icons on a 16 by 16 grid.

const PATHS = {
  alert: "M8 2.2 14.3 13.3H1.7zM8 6.5v3M8 11.4v.1",
  book: "M8 4C6.8 3 5 2.8 2 2.8v9.7c3 0 4.8.2 6 1.2 1.2-1 3-1.2 6-1.2V2.8c-3 0-4.8.2-6 1.2zv9.7",
  braces: "M5.5 2.5C4 2.5 4 3.5 4 5s0 3-2 3c2 0 2 1.5 2 3s0 2.5 1.5 2.5M10.5 2.5C12 2.5 12 3.5 12 5s0 3 2 3c-2 0-2 1.5-2 3s0 2.5-1.5 2.5",
  check: "m4 8.4 2.7 2.7L12 5.3",
  close: "m4.5 4.5 7 7m0-7-7 7",
  contrast: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zv12M8 5h4.8M8 8h6M8 11h4.8",
  copy: "M6 6h7.5v7.5H6zM10 3.5v-1H2.5V10h1",
  data: "M3 4c0-2.4 10-2.4 10 0S3 6.4 3 4zv8c0 2.4 10 2.4 10 0V4M3 8c0 2.4 10 2.4 10 0",
  dot: "M8 6a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  down: "M8 3v10M4 9l4 4 4-4",
  download: "M8 2.5v7.5M5 7.2 8 10l3-2.8M2.8 11v2.5h10.4V11",
  file: "M9 2H3.5v12h9V5.5zv3.5h3.5",
  fork: "M4.5 2.5v11M11.5 2.5V4c0 3.5-7 2.5-7 6",
  keyboard: "M1.5 4h13v8h-13zM4.5 6.7h.1M8 6.7h.1M11.4 6.7h.1M5.5 9.5h5",
  layers: "m8 2 6 3.2-6 3.2-6-3.2zM2 8.2l6 3.2 6-3.2M2 11l6 3.2 6-3.2",
  leave: "M6.5 2.5h-4v11h4M6.5 8H14m-3-3 3 3-3 3",
  link: "M6.7 9.3a2.8 2.8 0 0 0 4 0l2.2-2.2a2.8 2.8 0 0 0-4-4l-.7.7M9.3 6.7a2.8 2.8 0 0 0-4 0L3.1 8.9a2.8 2.8 0 0 0 4 4l.7-.7",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  moon: "M13.3 9.5A5.7 5.7 0 0 1 6.5 2.7a5.7 5.7 0 1 0 6.8 6.8z",
  plus: "M8 3.5v9M3.5 8h9",
  pulse: "M1.5 8h3l2-5 3 10 2-5h3",
  receive: "M12 4 4 12m0-6v6h6",
  route: "M3 13h7.5a2.5 2.5 0 0 0 0-5h-5a2.5 2.5 0 0 1 0-5H13m-1.5-1.5L13 3l-1.5 1.5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zm3.3 7.8 3.4 3.4",
  send: "m4 12 8-8M6 4h6v6",
  stop: "M4.5 4.5h7v7h-7z",
  tool: "m9 1.8-5.5 7.4H8L7 14.2l5.5-7.4H8z",
};

export function icon(name) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = create("svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.appendChild(create("path")).setAttribute("d", PATHS[name]);
  return svg;
}
