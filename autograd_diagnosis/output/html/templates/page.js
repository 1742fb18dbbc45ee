"use strict";

const root = document.documentElement;
const links = [...document.querySelectorAll("nav a")];
const entries = [...document.querySelectorAll("article")];
const filter = document.getElementById("filter");
const editor = typeof acquireVsCodeApi === "function" ? acquireVsCodeApi() : null;
const notebookFrame = window.frameElement?.matches("[data-autograd]") ? window.frameElement : null;

// Later entries are stored compressed, so that a page with many findings stays small.
async function unpack(entry) {
  const packed = entry.querySelector("[data-packed]")?.dataset.packed;
  if (packed) {
    const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    entry.innerHTML = await new Response(stream).text();
  }
}

// A tall graph scrolls inside its card, and starts with its cause in view.
function revealCause(entry) {
  const cause = entry.querySelector(".node.cause");
  const canvas = cause?.closest(".canvas");
  if (canvas) {
    const offset = cause.getBoundingClientRect().top - canvas.getBoundingClientRect().top;
    canvas.scrollTop += offset - canvas.clientHeight / 2;
  }
}

function revealRow(entry, name) {
  const rows = [...entry.querySelectorAll(".heat details")].filter((x) => x.dataset.name === name);
  // Two models may have a layer of that name.
  const row = rows.find((each) => each.querySelector(".verdict")) ?? rows[0];
  for (let each = row; each; each = each.parentElement.closest("details")) {
    each.open = true;
    each.toggleAttribute("data-starts-open", each !== row);
  }
  row?.firstElementChild.focus({ preventScroll: true });
  row?.scrollIntoView({ block: "center" });
}

function openEntry(id, row) {
  const entry = entries.find((each) => each.id === id) ?? entries[0];
  if (links.length) {
    for (const each of entries) each.hidden = each !== entry;
    for (const link of links) {
      if (link.getAttribute("href") === `#${entry.id}`) link.setAttribute("aria-current", "page");
      else link.removeAttribute("aria-current");
    }
    window.scrollTo(0, 0);
  } else if (id) {
    entry.scrollIntoView();
  }
  unpack(entry).then(() => (row === undefined ? revealCause(entry) : revealRow(entry, row)));
  return entry;
}

// A frame has no address of its own, so links are followed here and not by the browser.
function follow(link) {
  const hash = link.getAttribute("href");
  if (!editor && !notebookFrame && location.hash !== hash) history.pushState(null, "", hash);
  const entry = openEntry(hash.slice(1), link.dataset.row);
  if (!links.includes(link)) entry.focus({ preventScroll: true });
}

function stepThroughList(offset) {
  const shown = links.filter((link) => !link.hidden);
  const next = shown[shown.findIndex((link) => link.hasAttribute("aria-current")) + offset];
  if (next) {
    next.focus();
    follow(next);
  }
}

function selectNode(node) {
  const graph = node.closest(".graph");
  const details = graph.querySelector(".inspector").children;
  graph.querySelectorAll(".node").forEach((each, index) => {
    each.setAttribute("aria-pressed", each === node);
    details[index].hidden = each !== node;
  });
}

function activate(target) {
  const node = target.closest(".node");
  if (node) selectNode(node);
  // A block that starts open shows the line that made it only after a click.
  const row = target.closest("summary")?.parentElement;
  if (row) delete row.dataset.startsOpen;
  const place = target.closest("[data-path]")?.dataset;
  if (place) editor?.postMessage({ path: place.path, line: place.line });
}

function showStep(timeline, column) {
  const readings = JSON.parse(timeline.querySelector(".reading").dataset.readings);
  timeline.style.setProperty("--cursor", `${(100 * (column + 0.5)) / readings.length}%`);
  const slider = timeline.querySelector("input");
  slider.value = column;
  slider.setAttribute("aria-valuetext", readings[column][0]);
  timeline.querySelectorAll("output b").forEach((value, index) => {
    value.textContent = readings[column][index];
    value.parentElement.hidden = !value.textContent;
  });
}

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const link of links) {
    const text = `${link.textContent} ${link.dataset.tests}`.toLowerCase();
    link.hidden = !words.every((word) => text.includes(word));
  }
  document.getElementById("no-match").hidden = links.some((link) => !link.hidden);
}

// The page takes the theme of the editor or the notebook that shows it.
function followTheme(host, isDark) {
  const update = () => {
    root.dataset.theme = isDark() ? "dark" : "light";
  };
  new MutationObserver(update).observe(host, { attributes: true });
  update();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (link) {
    event.preventDefault();
    follow(link);
  } else {
    activate(event.target);
  }
});

document.addEventListener("focusin", (event) => {
  if (event.target.matches(".node")) selectNode(event.target);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const offset = { ArrowDown: 1, ArrowUp: -1 }[key];
  const isTyping = target === filter;
  if (target.matches(".node") && (key === "Enter" || key === " ")) {
    activate(target);
  } else if (target.matches(".node") && offset) {
    const nodes = [...target.closest("svg").querySelectorAll(".node")];
    nodes[nodes.indexOf(target) + offset]?.focus();
  } else if (target.closest("nav") && offset) {
    stepThroughList(offset);
  } else if (!isTyping && (key === "j" || key === "k")) {
    stepThroughList(key === "j" ? 1 : -1);
  } else if (!isTyping && filter && key === "/") {
    filter.focus();
  } else {
    return;
  }
  event.preventDefault();
});

document.addEventListener("input", ({ target }) => {
  if (target === filter) applyFilter();
  else showStep(target.closest(".timeline"), Number(target.value));
});

document.addEventListener("pointermove", (event) => {
  const plot = event.target.closest?.(".plot");
  if (!plot) return;
  const { left, width } = plot.getBoundingClientRect();
  const timeline = plot.closest(".timeline");
  const count = Number(timeline.querySelector("input").max) + 1;
  const column = Math.floor(((event.clientX - left) / width) * count);
  if (column >= 0 && column < count) showStep(timeline, column);
});

window.addEventListener("popstate", () => openEntry(location.hash.slice(1)));

const themeButton = document.getElementById("theme");
themeButton.hidden = Boolean(editor);
themeButton.addEventListener("click", () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
});

if (filter) filter.hidden = false;
if (editor) {
  root.classList.add("in-editor");
  followTheme(document.body, () => !/light/.test(document.body.dataset.vscodeThemeKind));
}
if (notebookFrame) {
  root.classList.add("in-notebook");
  const host = notebookFrame.ownerDocument.body;
  if (host.dataset.jpThemeLight) followTheme(host, () => host.dataset.jpThemeLight === "false");
  new ResizeObserver(() => {
    notebookFrame.style.height = `${document.body.offsetHeight + 2}px`;
  }).observe(document.body);
}
openEntry(location.hash.slice(1));
