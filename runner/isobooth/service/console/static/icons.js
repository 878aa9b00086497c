// Line icons on a 24 by 24 grid.

import { createSvgElement } from "./dom.js";

const PATHS = {
  play: "M8 5.5v13l11-6.5z",
  pause: "M7.5 5.5h2v13h-2zM14.5 5.5h2v13h-2z",
  stop: "M7 7h10v10H7z",
  mic: "M9 6a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM5.5 11a6.5 6.5 0 0 0 13 0M12 17.5V21",
  wave: "M4 10v4M8 7v10M12 4v16M16 8v8M20 11v2",
  captions: "M3 5h18v14H3zM7 11h4M14 11h3M7 15h2M12 15h5",
  up: "M12 19V5M6 11l6-6 6 6",
  route: "M3 12h6l4-6h8M9 12l4 6h8M18 3l3 3-3 3M18 15l3 3-3 3",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  upload: "M12 15V4M7 9l5-5 5 5M5 20h14",
  download: "M12 4v11M7 10l5 5 5-5M5 20h14",
  alert: "M12 4l9.5 16h-19zM12 10v4M12 17v.1",
  key: "M4 15.5a4 4 0 1 0 8 0 4 4 0 0 0-8 0M11 12.5L20 4M16.5 7.5l3 3",
  box: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  receipt: "M6 3h12v18l-3-2-3 2-3-2-3 2zM9.5 8h5M9.5 12h5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function createIcon(name) {
  const path = createSvgElement("path", { d: PATHS[name] });
  return createSvgElement("svg", { class: `icon icon-${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" }, path);
}
