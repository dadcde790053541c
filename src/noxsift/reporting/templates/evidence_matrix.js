{
  const table = document.querySelector("table.matrix");
  const headers = [...table.tHead.rows[0].cells];
  const compareCells = (a, b) => {
    if (!a.dataset.sortKey) return a.textContent.localeCompare(b.textContent);
    const [first, second] = [a, b].map((cell) => JSON.parse(cell.dataset.sortKey));
    return first.map((value, index) => value - second[index]).find(Boolean) ?? 0;
  };
  headers.forEach((header, column) => {
    header.addEventListener("click", () => {
      const rows = [...table.tBodies[0].rows];
      // A first click puts the largest values first, except in the column of ranks.
      const isMeasure = column > 0 && Boolean(rows[0]?.cells[column].dataset.sortKey);
      const currentOrder = header.getAttribute("aria-sort");
      const isDescending = currentOrder ? currentOrder === "ascending" : isMeasure;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
      rows.sort((a, b) => (isDescending ? -1 : 1) * compareCells(a.cells[column], b.cells[column]));
      table.tBodies[0].append(...rows);
    });
  });
}
