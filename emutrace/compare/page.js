// Sorting and filtering. Names come from a guest, so they are only ever read as textContent.
for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    const rows = [...body.rows];
    const isNumber = rows.every((row) => "value" in cell(row).dataset);
    const before = heading.getAttribute("aria-sort");
    const descends = before ? before === "ascending" : isNumber;
    const order = isNumber
      ? (a, b) => cell(a).dataset.value - cell(b).dataset.value
      : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent);
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
    body.append(...rows.sort((a, b) => (descends ? order(b, a) : order(a, b))));
  });
}

document.querySelector("#filter").addEventListener("input", ({ target }) => {
  for (const row of document.querySelectorAll("#functions tbody tr")) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(target.value.toLowerCase());
  }
});

// A flame graph chooses its labels by its width, which is unknown while it is folded away.
for (const details of document.querySelectorAll("details")) {
  details.addEventListener("toggle", () => dispatchEvent(new Event("resize")));
}
