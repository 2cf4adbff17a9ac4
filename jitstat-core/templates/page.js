// Sorts, filters, opens clients and types, and keeps a daemon's page up to date. The address holds
// all that the user chose, so Back, a reload and a link give the same view. Without this script the
// page still shows every table.

const REFRESH_MS = 1000;
/** An answer that takes longer is reported as missing, but is still waited for. */
const PATIENCE_MS = 3000;
const TIMEOUT_MS = 15_000;
/** A page keeps a daemon busy for at most one part in this many. */
const REST = 5;
/** Of a table at a time, since a browser takes seconds to lay out many more. */
const MAX_ROWS = 1000;

const words = new Intl.Collator("en", { numeric: true });
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const bar = /** @type {HTMLElement} */ (document.getElementById("toolbar"));
const input = /** @type {HTMLInputElement} */ (document.getElementById("filter"));
const matches = /** @type {HTMLElement} */ (document.getElementById("matches"));
const pause = document.getElementById("pause");
const gone = document.getElementById("gone");

/** @returns {URLSearchParams} what follows the `#` */
function choices() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * @param {string} key
 * @param {string} value empty to forget the key
 */
function choose(key, value) {
  const chosen = new URLSearchParams([...choices()].filter(([k, v]) => k !== key && v));
  if (value) chosen.set(key, value);
  history.replaceState(history.state, "", `#${chosen}`);
}

// Tables

/**
 * Orders two cells of a column. What is unknown or blank comes last in either direction.
 * @param {HTMLTableCellElement} a
 * @param {HTMLTableCellElement} b
 * @param {number} direction 1 for ascending, -1 for descending
 * @returns {number}
 */
function compare(a, b, direction) {
  const [x, y] = [a.dataset.value, b.dataset.value];
  if (x !== undefined && y !== undefined) return direction * (Number(x) - Number(y));
  const [s, t] = [a.textContent ?? "", b.textContent ?? ""];
  const [isLast, otherIsLast] = [s, t].map((text) => Number(text === "" || text === "-"));
  return isLast - otherIsLast || direction * words.compare(s, t);
}

/**
 * @param {HTMLTableElement} table
 * @param {string} order a column's title, after a `-` for descending
 */
function sort(table, order) {
  const headings = [...table.querySelectorAll("th")];
  const column = headings.findIndex((heading) => heading.dataset.title === order.replace(/^-/, ""));
  if (column < 0) return;
  const direction = order.startsWith("-") ? -1 : 1;
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[column].setAttribute("aria-sort", direction < 0 ? "descending" : "ascending");
  const rows = [...table.tBodies[0].rows];
  rows.sort((a, b) => compare(a.cells[column], b.cells[column], direction));
  table.tBodies[0].append(...rows);
}

/**
 * Java's source writes `java.util.Map.Entry` where the JVM has `java/util/Map$Entry`.
 * @param {string} text
 * @returns {string} as the filter compares it
 */
function plain(text) {
  return text.toLowerCase().replace(/[/$]/g, ".");
}

/** @returns {string[]} each word of the filter, but `client 2` as one, which ends with its cell */
function terms() {
  const typed = plain(choices().get("filter") ?? "").match(/client\s+\d+(?!\S)|\S+/g) ?? [];
  return typed.map((term) => term.replace(/\s+(\d+)/, " $1\n"));
}

/**
 * Shows the first rows that have every term of the filter. Totals go, since they are of all rows.
 * @param {ParentNode} pane
 */
function filter(pane) {
  const wanted = terms();
  const count = new Intl.NumberFormat("en").format;
  /** @type {(row: HTMLTableRowElement) => boolean} */
  const isWanted = (row) => {
    const cells = [...row.querySelectorAll("td:not(.n, .plot), td.id")];
    const text = plain(cells.map((cell) => `${cell.textContent}\n`).join(""));
    return wanted.every((term) => text.includes(term));
  };
  let all = 0;
  for (const table of pane.querySelectorAll("table")) {
    if (!table.classList.contains("named")) continue;
    const rows = [...table.tBodies[0].rows];
    const found = wanted.length ? rows.filter(isWanted) : rows;
    const shown = new Set(found.slice(0, MAX_ROWS));
    for (const row of rows) row.toggleAttribute("hidden", !shown.has(row));
    table.tFoot?.toggleAttribute("hidden", wanted.length > 0);
    table.parentElement?.toggleAttribute("hidden", found.length === 0 && wanted.length > 0);
    const remarks = [
      wanted.length && `${count(found.length)} of ${count(rows.length)} rows match the filter`,
      found.length > MAX_ROWS && `the first ${count(MAX_ROWS)} in this order are listed`,
    ];
    const output = table.closest("section")?.querySelector("output");
    output?.replaceChildren(remarks.filter(Boolean).join("; "));
    all += found.length;
  }
  matches.hidden = wanted.length === 0;
  const text = ["No row matches", "1 row matches ↓"][all] ?? `${count(all)} rows match ↓`;
  if (matches.textContent !== text) matches.textContent = text;
}

/**
 * The sections whose tables are too wide. Their rows wrap, and each figure has a label.
 * @type {Set<string | undefined>}
 */
const wrapped = new Set();

/** A table stays wrapped until `refit`, so that it does not flip as its figures change. */
function fit() {
  for (const box of main.querySelectorAll(".scroll")) {
    if (box.scrollWidth <= box.clientWidth) continue;
    wrapped.add(box.closest("section")?.id);
    box.classList.add("wrapped");
  }
}

function refit() {
  wrapped.clear();
  main.querySelectorAll(".wrapped").forEach((box) => box.classList.remove("wrapped"));
  fit();
}

/**
 * What was kept in view last. It is kept again unless the user has scrolled since.
 * @type {{ part: Element | undefined, scrollY: number } | undefined}
 */
let held;

/**
 * Keeps the first heading in view where it is, while the tables above it change their heights.
 * @param {() => void} change
 */
function holdingStill(change) {
  /** @type {(part: Element | undefined) => number} */
  const top = (part) => part?.getBoundingClientRect().top ?? 0;
  const part =
    held?.scrollY === scrollY && held.part?.isConnected
      ? held.part
      : [...main.children].find((part) => top(part) >= bar.offsetHeight);
  const before = top(part);
  change();
  const target = top(part) - before + scrollY;
  // The page may have become too short to scroll that far.
  document.body.style.minHeight = `${target + innerHeight}px`;
  scrollTo(0, target);
  held = { part, scrollY };
}

/**
 * Gives a pane, as it was written, its controls and the user's choices.
 * @param {ParentNode} pane
 */
function prepare(pane) {
  for (const table of pane.querySelectorAll("table")) {
    const [section, headings] = [table.closest("section")?.id, table.rows[0].cells];
    table.parentElement?.classList.toggle("wrapped", wrapped.has(section));
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.title = headings[cell.cellIndex].dataset.title;
    }
    if (table.tBodies[0].rows.length < 2) continue;
    for (const heading of table.querySelectorAll("th:not(.plot)")) {
      const button = document.createElement("button");
      button.append(...heading.childNodes);
      heading.append(button);
    }
    const order = choices().get(`sort.${section}`);
    if (order) sort(table, order);
  }
  filter(pane);
  for (const link of pane.querySelectorAll("a[data-address]")) {
    const address = link.getAttribute("data-address") ?? "";
    if (panes.has(subjectOf(address))) link.setAttribute("href", `#${address}`);
  }
  // A long name breaks between its words. That is done here so that the file can be searched for it.
  for (const name of pane.querySelectorAll(".name:not(:has(a)), .name a")) {
    const parts = (name.textContent ?? "").split(/(?<=[a-z_])(?=[A-Z])|(?<=[/;])/);
    name.replaceChildren(...parts.flatMap((part) => [part, document.createElement("wbr")]));
  }
}

/**
 * Numbers start with the largest and words with A; a second press turns the order round.
 * @param {HTMLTableCellElement} heading
 */
function sortBy(heading) {
  const was = heading.getAttribute("aria-sort");
  const descending = was === "ascending" || (was !== "descending" && heading.matches(".n"));
  const order = `${descending ? "-" : ""}${heading.dataset.title}`;
  choose(`sort.${heading.closest("section")?.id}`, order);
  sort(/** @type {HTMLTableElement} */ (heading.closest("table")), order);
  filter(main);
  fit();
  heading.closest(".scroll")?.scrollTo({ top: 0 });
}

/**
 * Takes the keyboard along, as a link to it would.
 * @param {HTMLElement | null | undefined} section
 */
function goTo(section) {
  if (!section) return;
  choose("at", section.id);
  section.scrollIntoView();
  section.focus({ preventScroll: true });
}

/**
 * Notes this pane's position and choices, and gives a link that leads back those that its own pane had.
 * @param {HTMLAnchorElement} link
 */
function leaveBy(link) {
  /** @type {(address: Location | HTMLAnchorElement) => string} */
  const key = ({ pathname, search, hash }) =>
    `${pathname}?${subjectOf(`${search}&${hash.slice(1)}`)}`;
  history.replaceState({ scrollY }, "");
  sessionStorage.setItem(key(location), location.hash);
  const kept = link.closest(".back") && sessionStorage.getItem(key(link));
  if (kept) link.hash = kept;
}

// The panes of a saved report

/**
 * @param {string} address
 * @returns {string} the client or type that it names, spelt in one way; empty for the overview
 */
function subjectOf(address) {
  const pairs = [...new URLSearchParams(address)];
  return `${new URLSearchParams(pairs.filter(([key]) => key === "client" || key === "type"))}`;
}

/** @type {Map<string, ParentNode>} */
const panes = new Map([["", /** @type {HTMLElement} */ (main.cloneNode(true))]]);
for (const template of document.querySelectorAll("template")) {
  panes.set(subjectOf(template.dataset.address ?? ""), template.content);
}

/** Shows what the address asks for. */
function show() {
  const pane = panes.get(subjectOf(location.hash.slice(1))) ?? panes.get("");
  const copy = /** @type {ParentNode} */ (pane?.cloneNode(true));
  prepare(copy);
  main.replaceChildren(...copy.childNodes);
  document.body.style.minHeight = "";
  refit();
  const title = main.querySelector("header")?.dataset.title;
  document.title = pause ? `${title} on ${location.host}` : `${title}`;
  input.value = choices().get("filter") ?? "";
  const section = document.getElementById(choices().get("at") ?? location.hash.slice(1));
  if (history.state) scrollTo(0, history.state.scrollY);
  else if (section) section.scrollIntoView();
  else scrollTo(0, 0);
  section?.focus({ preventScroll: true });
}

// A daemon's page

/**
 * @param {Node} parent
 * @returns {Map<string, ChildNode>} its children, by what makes each the same in the next reading
 */
function childrenByKey(parent) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  /** @type {Map<string, ChildNode>} */
  const children = new Map();
  for (const child of parent.childNodes) {
    const label = child instanceof HTMLTableRowElement ? child.cells[0].textContent : "";
    const kind = `${child.nodeName} ${child instanceof Element ? child.id : ""} ${label}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    children.set(`${seen.get(kind)} ${kind}`, child);
  }
  return children;
}

/**
 * Makes `old` equal to `fresh`, keeping the nodes that both have, and so their scroll positions.
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const [kept, wanted] = [childrenByKey(old), childrenByKey(fresh)];
  for (const [key, child] of kept) {
    if (!wanted.has(key)) child.remove();
  }
  let next = old.firstChild;
  for (const [key, child] of wanted) {
    const same = kept.get(key);
    if (same) patch(same, child);
    if (same === next) next = same.nextSibling;
    else old.insertBefore(same ?? child, next);
  }
}

/**
 * A row that moves, or a figure that changes, would lose the focus and the selection.
 * @param {HTMLElement} fresh
 */
function update(fresh) {
  panes.set("", /** @type {HTMLElement} */ (fresh.cloneNode(true)));
  prepare(fresh);
  const [focused, selection] = [document.activeElement, getSelection()];
  const range = selection?.isCollapsed === false ? selection.getRangeAt(0) : undefined;
  const { startContainer: start, startOffset = 0, endContainer: end, endOffset = 0 } = range ?? {};
  patch(main, fresh);
  fit();
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
  if (start?.isConnected && end?.isConnected) {
    /** @type {(node: Node, offset: number) => number} */
    const within = (node, offset) => Math.min(offset, (node.nodeValue ?? node.childNodes).length);
    selection?.setBaseAndExtent(start, within(start, startOffset), end, within(end, endOffset));
  }
}

/** @returns {Promise<HTMLElement>} the pane as the daemon has it now */
async function read() {
  const query = new URLSearchParams(location.search);
  for (const [key, value] of choices()) {
    if (key === "filter" || key === "sort.methods") query.set(key, value);
  }
  const reply = await fetch(`?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  const pane = fresh.querySelector("main:has(#status)");
  if (!(reply.ok && pane instanceof HTMLElement)) throw new Error(`HTTP ${reply.status}`);
  return pane;
}

/**
 * @param {HTMLElement} pause the button
 * @param {HTMLElement} gone the notice
 */
async function follow(pause, gone) {
  pause.addEventListener("click", () => {
    pause.ariaPressed = `${pause.ariaPressed === "false"}`;
    pause.textContent = pause.ariaPressed === "true" ? "Resume" : "Pause";
  });
  const warn = () => {
    if (!gone.hidden) return;
    const time = main.querySelector("time")?.textContent;
    gone.textContent = `jitstatd is not answering. These figures are from ${time}. Still trying…`;
    gone.hidden = false;
  };
  for (let [took, tookBefore] = [0, 0]; ; ) {
    // One slow answer is an outage that has ended, and only two are a busy daemon.
    const busy = Math.min(took, tookBefore);
    const rest = Math.min(Math.max(REFRESH_MS, REST * busy) - busy, TIMEOUT_MS);
    await new Promise((wake) => setTimeout(wake, rest));
    if (document.hidden || pause.ariaPressed === "true") continue;
    const [began, warning] = [performance.now(), setTimeout(warn, PATIENCE_MS)];
    const fresh = await read().catch(warn);
    clearTimeout(warning);
    if (fresh) gone.hidden = true;
    if (fresh && pause.ariaPressed === "false") update(fresh);
    [took, tookBefore] = [fresh ? performance.now() - began : 0, took];
  }
}

// Start

input.addEventListener("input", () => {
  choose("filter", input.value);
  holdingStill(() => {
    filter(main);
    fit();
  });
});
input.addEventListener("keydown", (event) => {
  if (event.key === "Enter") matches.click();
});
matches.addEventListener("click", () => {
  goTo(main.querySelector(".named tbody tr:not([hidden])")?.closest("section"));
});
main.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  const [heading, link] = [target.closest("th:has(button)"), target.closest("a[href]")];
  if (heading instanceof HTMLTableCellElement) {
    sortBy(heading);
  } else if (link instanceof HTMLAnchorElement && link.closest("nav")) {
    // Following it would put the section's name in place of the choices.
    event.preventDefault();
    goTo(document.getElementById(link.hash.slice(1)));
  } else if (link instanceof HTMLAnchorElement) {
    leaveBy(link);
  } else if (target.closest("td.plot")) {
    target.closest("tr")?.querySelector("a")?.click();
  }
});
// The browser would restore the position before the pane is there.
history.scrollRestoration = "manual";
addEventListener("scrollend", () => history.replaceState({ scrollY }, ""));
addEventListener("hashchange", () => {
  show();
  const isLost = document.activeElement === document.body;
  if (isLost) main.querySelector("h1")?.focus({ preventScroll: true });
});
let width = innerWidth;
addEventListener("resize", () => {
  // A phone changes its height whenever it scrolls.
  if (width !== innerWidth) refit();
  width = innerWidth;
});
addEventListener("beforeprint", () => {
  main.querySelector("details")?.setAttribute("open", "");
  document.body.classList.add("paper");
  refit();
});
addEventListener("afterprint", () => {
  document.body.classList.remove("paper");
  refit();
});
bar.hidden = false;
show();
if (pause && gone) follow(pause, gone);
