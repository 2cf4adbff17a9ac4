// Sorts and filters the tables. Without it the page still shows everything.

const words = new Intl.Collator("en", { numeric: true });

/**
 * Orders two cells of a column. An unknown number comes last in either direction.
 * @param {HTMLTableCellElement} a
 * @param {HTMLTableCellElement} b
 * @param {number} direction 1 for ascending, -1 for descending
 * @returns {number}
 */
function compare(a, b, direction) {
  if (!a.classList.contains("n")) {
    return direction * words.compare(a.textContent ?? "", b.textContent ?? "");
  }
  const [x, y] = [a.dataset.value, b.dataset.value];
  if (x === undefined || y === undefined) {
    return Number(x === undefined) - Number(y === undefined);
  }
  return direction * (Number(x) - Number(y));
}

/**
 * Numbers start with the largest and words with A; a second press turns the order round.
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 */
function sort(table, heading) {
  const was = heading.getAttribute("aria-sort");
  const descending = was === null ? heading.classList.contains("n") : was === "ascending";
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const [body, column] = [table.tBodies[0], heading.cellIndex];
  const rows = [...body.rows];
  rows.sort((a, b) => compare(a.cells[column], b.cells[column], descending ? -1 : 1));
  body.append(...rows);
}

/**
 * Shows the rows that have every word of the query.
 * @param {HTMLTableElement} table
 * @param {string} query
 * @returns {string} how many those are
 */
function filter(table, query) {
  const wanted = query.toLowerCase().split(/\s+/);
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) {
    const cells = [...row.querySelectorAll("td:not(.n)")];
    const text = cells.map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !wanted.every((word) => text.includes(word));
  }
  return `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}

for (const table of document.querySelectorAll("table")) {
  for (const heading of table.querySelectorAll("th")) {
    if (table.rows.length > 2 && !heading.classList.contains("plot")) {
      const button = document.createElement("button");
      button.append(...heading.childNodes);
      button.addEventListener("click", () => sort(table, heading));
      heading.append(button);
    }
  }
  const form = table.closest(".table")?.querySelector(".filter");
  const [input, output] = [form?.querySelector("input"), form?.querySelector("output")];
  if (form && input && output) {
    const apply = () => (output.value = filter(table, input.value));
    input.addEventListener("input", apply);
    form.removeAttribute("hidden");
    apply();
  }
}

// A long name breaks between its words. That is done here so that the file can be searched for it.
for (const name of document.querySelectorAll(".name, .rankings code")) {
  const parts = (name.textContent ?? "").split(/(?<=[a-z_])(?=[A-Z])/);
  name.replaceChildren(...parts.flatMap((part) => [part, document.createElement("wbr")]));
}
