// Sorts, filters, opens clients and types, and keeps a daemon's page up to date. The address holds
// all that the user chose, so Back, a reload and a link give the same view. Without this script the
// page still shows every table.

const REFRESH_MS = 1000;
/** An answer that takes longer is reported as missing, but is still waited for. */
const PATIENCE_MS = 3000;
const TIMEOUT_MS = 15_000;
/** A page keeps a daemon busy for at most one part in this many. */
const REST = 5;

const words = new Intl.Collator("en", { numeric: true });
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const input = /** @type {HTMLInputElement} */ (document.getElementById("filter"));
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
 * Orders two cells of a column. An unknown number comes last in either direction.
 * @param {HTMLTableCellElement} a
 * @param {HTMLTableCellElement} b
 * @param {number} direction 1 for ascending, -1 for descending
 * @returns {number}
 */
function compare(a, b, direction) {
  const [x, y] = [a.dataset.value, b.dataset.value];
  if (x === undefined && y === undefined) {
    return direction * words.compare(a.textContent ?? "", b.textContent ?? "");
  }
  if (x === undefined || y === undefined) return x === undefined ? 1 : -1;
  return direction * (Number(x) - Number(y));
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
 * Shows the rows that have every word of the filter. Totals go, since they are of all rows.
 * @param {ParentNode} pane
 */
function filter(pane) {
  const wanted = (choices().get("filter") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  for (const table of pane.querySelectorAll("table")) {
    if (!table.classList.contains("named")) continue;
    const rows = [...table.tBodies[0].rows];
    for (const row of rows) {
      const cells = [...row.querySelectorAll("td:not(.n, .plot), td.id")];
      const text = cells.map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !wanted.every((word) => text.includes(word));
    }
    const shown = rows.filter((row) => !row.hidden).length;
    table.tFoot?.toggleAttribute("hidden", wanted.length > 0);
    table.parentElement?.toggleAttribute("hidden", shown === 0 && wanted.length > 0);
    const output = table.closest("section")?.querySelector("output");
    output?.replaceChildren(wanted.length ? `${shown} of ${rows.length} rows match the filter` : "");
  }
}

/**
 * Gives a pane, as it was written, its controls and the user's choices.
 * @param {ParentNode} pane
 */
function prepare(pane) {
  for (const table of pane.querySelectorAll("table")) {
    if (table.tBodies[0].rows.length < 2) continue;
    for (const heading of table.querySelectorAll("th:not(.plot)")) {
      const button = document.createElement("button");
      button.append(...heading.childNodes);
      heading.append(button);
    }
    const order = choices().get(`sort.${table.closest("section")?.id}`);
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
  heading.closest(".scroll")?.scrollTo({ top: 0 });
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
  input.value = choices().get("filter") ?? "";
  const section = document.getElementById(choices().get("at") ?? location.hash.slice(1));
  if (history.state) scrollTo(0, history.state.scrollY);
  else if (section) section.scrollIntoView();
  else scrollTo(0, 0);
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
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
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
  filter(main);
});
main.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  const [heading, link] = [target.closest("th:has(button)"), target.closest("nav a")];
  if (heading instanceof HTMLTableCellElement) {
    sortBy(heading);
  } else if (link instanceof HTMLAnchorElement) {
    // Following it would put the section's name in place of the choices.
    event.preventDefault();
    choose("at", link.hash.slice(1));
    document.getElementById(link.hash.slice(1))?.scrollIntoView();
  } else if (target.closest("td.plot")) {
    target.closest("tr")?.querySelector("a")?.click();
  }
});
// The browser would restore the position before the pane is there.
history.scrollRestoration = "manual";
addEventListener("scrollend", () => history.replaceState({ scrollY }, ""));
main.addEventListener("click", () => history.replaceState({ scrollY }, ""));
addEventListener("hashchange", show);
addEventListener("beforeprint", () => main.querySelector("details")?.setAttribute("open", ""));
document.getElementById("toolbar")?.removeAttribute("hidden");
show();
if (pause && gone) follow(pause, gone);
