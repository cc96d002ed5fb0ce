// Line drawings on a grid of 16 by 16.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";

const PATHS = {
  alert: "M8 2.2 14.4 13.4H1.6zM8 6.5v3M8 11.4v.1",
  check: "M3.2 8.6 6.5 11.8 12.8 4.6",
  chevron: "M6 3.5 10.5 8 6 12.5",
  clock: `${RING}M8 4.8V8l2.2 1.4`,
  copy: "M5.75 5.75h8v8h-8zM3.5 10.25H2.25v-8h8V3.5",
  cross: "M4 4l8 8M12 4l-8 8",
  edit: "M2.5 13.5l.7-3.2 7.6-7.6 2.5 2.5-7.6 7.6zM9.3 4.2l2.5 2.5",
  hook: "M10 1.5a1.5 1.5 0 1 0 0 3a1.5 1.5 0 0 0 0-3M10 4.5V11a3.25 3.25 0 0 1-6.5 0V8.2l2.2 2",
  info: `${RING}M8 7.5V11M8 5.1v.1`,
  list: "M5.5 4h8M5.5 8h8M5.5 12h8M2.5 4v.1M2.5 8v.1M2.5 12v.1",
  lock: "M3.5 7.25h9v6.5h-9zM5.5 7.25V4.75a2.5 2.5 0 0 1 5 0v2.5",
  pause: "M5.8 3.8v8.4M10.2 3.8v8.4",
  plus: "M8 3v10M3 8h10",
  retry: "M13.2 9.3A5.4 5.4 0 1 1 12.4 4.9M12.9 1.9v3.4H9.5",
  send: "M14 2 9.7 14 7 9 2 6.3zM14 2 7 9",
};

export type IconName = keyof typeof PATHS;

export function icon(name: IconName): SVGElement {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
