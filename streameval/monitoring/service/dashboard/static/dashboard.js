// What the dashboard adds to its plain pages: the theme switch, the charts, and tables that sort and filter.
// Users' text is only ever put into the page with textContent.
"use strict";

const THEMES = ["system", "light", "dark"];
const MIN_ROWS_TO_FILTER = 8;

function element(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

// A browser that blocks storage throws on any use of it. The theme then lasts for one page.
function storedTheme() {
  try { return localStorage.getItem("streameval-theme") ?? "system"; } catch { return "system"; }
}

function applyTheme(theme) {
  document.documentElement.dataset.theme = theme;
  const menu = document.getElementById("theme");
  if (menu) menu.value = theme;
}

function addThemeSwitch() {
  const menu = element("select", {id: "theme", ariaLabel: "Theme", autocomplete: "off"});
  menu.append(...THEMES.map(theme => new Option(`${theme[0].toUpperCase()}${theme.slice(1)} theme`, theme)));
  menu.addEventListener("change", () => {
    applyTheme(menu.value);
    try { localStorage.setItem("streameval-theme", menu.value); } catch { /* See storedTheme. */ }
  });
  document.querySelector(".masthead").append(menu);
  applyTheme(storedTheme());
}

function showTooltip(handler, event, item, text) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = text === null || text === undefined || text === "";
  if (tooltip.hidden) return;
  tooltip.textContent = text;
  const left = Math.min(event.clientX + 12, document.documentElement.clientWidth - tooltip.offsetWidth - 4);
  const fitsBelow = event.clientY + 16 + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(left, 4)}px`;
  tooltip.style.top = `${fitsBelow ? event.clientY + 16 : event.clientY - tooltip.offsetHeight - 8}px`;
}

// Vega is large, so it loads without holding up the rest of the page.
function loadVega() {
  return new Promise((resolve, reject) => {
    const script = document.head.appendChild(element("script", {src: document.getElementById("vega").content}));
    script.addEventListener("load", resolve);
    script.addEventListener("error", () => reject(new Error("Vega could not be loaded.")));
  });
}

// Draws a figure, and draws it again whenever its width changes.
function drawChart(figure, vega) {
  const specification = JSON.parse(figure.dataset.spec);
  const canvas = element("div", {className: "chart", role: "img", ariaLabel: specification.description ?? ""});
  figure.querySelector("figcaption").before(canvas);
  figure.ariaBusy = "true";
  let drawnWidth = 0, drawn = null, queue = Promise.resolve();

  async function draw() {
    const width = canvas.clientWidth;
    try {
      if (width && width !== drawnWidth) {
        await vega;
        drawn?.finalize();
        // With `ast`, Vega interprets its expressions, so the page's policy need not allow eval.
        const options = {renderer: "svg", ast: true, actions: false, defaultStyle: false, tooltip: showTooltip};
        drawn = await vegaEmbed(canvas, {...specification, width}, options);
        drawnWidth = width;
      }
    } catch (error) {
      canvas.textContent = "This chart could not be drawn.";
      console.error(error);
    }
  }

  new ResizeObserver(() => {
    if (canvas.clientWidth) figure.ariaBusy = "true";
    const last = queue = queue.then(() => new Promise(resolve => setTimeout(resolve))).then(draw).then(() => {
      if (queue === last) figure.ariaBusy = "false";
    });
  }).observe(canvas);
  if (!canvas.clientWidth) figure.ariaBusy = "false";  // It is folded away.
}

const collator = new Intl.Collator(undefined, {numeric: true});

// Sorts by the cells' numbers if the column has any, and then cells without one go last in both directions.
function sortRows(body, column, sign) {
  const entries = [...body.rows].map(row => ({row, cell: row.cells[column]}));
  const isNumeric = entries.some(({cell}) => "sort" in cell.dataset);
  for (const entry of entries) entry.value = isNumeric ? Number(entry.cell.dataset.sort) : entry.cell.textContent;
  entries.sort(({value: a}, {value: b}) =>
    isNumeric ? isNaN(a) - isNaN(b) || sign * (a - b) || 0 : sign * collator.compare(a, b));
  const sorted = document.createDocumentFragment();
  for (const {row} of entries) sorted.append(row);
  body.append(sorted);
}

function makeSortable(table) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => {
    if (!header.textContent.trim()) return;
    const button = element("button", {type: "button", textContent: header.textContent});
    header.replaceChildren(button);
    button.addEventListener("click", () => {
      const order = header.ariaSort === "ascending" ? "descending" : "ascending";
      for (const other of headers) other.ariaSort = other === header ? order : null;
      sortRows(table.tBodies[0], column, order === "ascending" ? 1 : -1);
    });
  });
}

function makeFilterable(section, table) {
  const rows = [...table.tBodies[0].rows], title = section.querySelector("h2").textContent;
  // Numbers are left out, since "2017" would match a value of 0.2017 as well as a year.
  const texts = rows.map(row =>
    [...row.querySelectorAll("td:not([data-sort])")].map(cell => cell.textContent).join(" ").toLowerCase());
  const input = element("input", {type: "search", placeholder: "Filter", ariaLabel: `Filter: ${title}`, autocomplete: "off"});
  const count = element("span", {className: "quiet", role: "status"});
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows.forEach((row, index) => { row.hidden = !words.every(word => texts[index].includes(word)); });
    const shown = rows.filter(row => !row.hidden).length;
    count.textContent = words.length ? `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows` : "";
    const allRows = section.querySelector(".all-rows");
    if (allRows) {
      allRows.hidden = words.length > 0;
      allRows.open = words.length > 0;
    }
  });
  const bar = element("div", {className: "filter"});
  bar.append(input, count);
  table.parentElement.before(bar);
}

applyTheme(storedTheme());  // This runs before the first paint, so that a dark page does not flash.

addEventListener("DOMContentLoaded", () => {
  addThemeSwitch();
  document.body.append(element("div", {id: "tooltip", role: "tooltip", hidden: true}));
  let vega = null;
  for (const figure of document.querySelectorAll("figure[data-spec]")) drawChart(figure, vega ??= loadVega());
  for (const section of document.querySelectorAll("section.table")) {
    const table = section.querySelector("table"), rowCount = table.tBodies[0].rows.length;
    if (rowCount > 1) makeSortable(table);
    if (rowCount >= MIN_ROWS_TO_FILTER) makeFilterable(section, table);
  }
});

addEventListener("keydown", event => {
  if (event.key === "Escape") showTooltip();
});

// After Back, a browser puts back what was last typed into a form, which is not what this page shows.
addEventListener("pageshow", () => {
  for (const form of document.forms) form.reset();
  applyTheme(storedTheme());
});
