// Sorting and filtering. Only a page of rows is laid out at a time, which keeps thousands quick.
for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const filter = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter" });
  const more = document.createElement("button");
  let limit = 200;

  const draw = () => {
    const wanted = filter.value.toLowerCase();
    const kept = wanted ? rows.filter((row) => row.textContent.toLowerCase().includes(wanted)) : rows;
    const shown = kept.slice(0, limit);
    shown.forEach((row) => (row.hidden = false));
    body.replaceChildren(...shown);
    more.hidden = kept.length <= limit;
    more.textContent = `Show all ${kept.length}`;
  };

  for (const header of table.tHead.rows[0].cells) {
    const sort = () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of header.parentNode.cells) other.ariaSort = null;
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      const keys = new Map(rows.map((row) => [row, row.cells[header.cellIndex].textContent.trim()]));
      const number = (text) => Number(text.replace("−", "-").replaceAll(",", ""));
      const order = new Intl.Collator(undefined, { numeric: true }).compare;
      rows.sort((first, second) => {
        const [a, b] = [keys.get(first), keys.get(second)];
        return (a === "–") - (b === "–") || sign * (number(a) - number(b) || order(a, b));
      });
      draw();
    };
    header.tabIndex = 0;
    header.onclick = sort;
    header.onkeydown = (event) => event.key === "Enter" && sort();
  }
  filter.ariaLabel = "Filter rows";
  filter.oninput = draw;
  more.onclick = () => ((limit = Infinity), draw());
  if (rows.length > 10) table.before(filter);
  table.after(more);
  draw();
}
