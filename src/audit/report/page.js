// Sorting and filtering. The page reads the same without this.
for (const list of document.querySelectorAll(".list")) {
  const body = list.querySelector("tbody");
  const rows = [...body.rows];
  const filter = list.querySelector("input");

  filter.hidden = rows.length < 10;
  filter.addEventListener("input", () => {
    const wanted = filter.value.toLowerCase();
    for (const row of rows) {
      row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
  });

  const headings = [...list.querySelectorAll("th")];
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const isNumber = rows[0]?.cells[column].dataset.sort !== undefined;
      const value = ({ cells }) => (isNumber ? Number(cells[column].dataset.sort) : cells[column].textContent);
      const before = heading.getAttribute("aria-sort");
      const sign = (before ? before === "ascending" : isNumber) ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      rows.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
      body.replaceChildren();
      for (const row of rows) body.append(row);
    });
  });
}
