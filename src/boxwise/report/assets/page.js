"use strict";
// Names reach the page only through textContent and attributes, never as markup.
const byId = (id) => document.getElementById(id);
const dataOf = (id) => JSON.parse(byId(id).textContent);
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

// After Back, a browser may put a control's old value back without an event.
function follow(control, event, show) {
  control.addEventListener(event, show);
  addEventListener("pageshow", () => setTimeout(show));
}

// Enter and Space choose. The arrow keys move, unless `move` returns false and so leaves them to scroll the page.
function byKeyboard(target, choose, move) {
  target.addEventListener("keydown", (press) => {
    if (press.altKey || press.ctrlKey || press.metaKey) return;
    if (["Enter", " "].includes(press.key)) choose();
    else if (!(press.key in ARROWS) || move(...ARROWS[press.key]) === false) return;
    press.preventDefault();
  });
}

function setUpClassTable() {
  const table = byId("class-table"), rows = [...table.tBodies[0].rows], headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const rising = heading.ariaSort ? heading.ariaSort === "descending" : column === 0;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = rising ? "ascending" : "descending";
    const text = (row) => row.cells[column].textContent;
    const number = (row) => Number(text(row).replaceAll(",", "").replace("−", "-"));
    rows.sort((a, b) => (rising ? 1 : -1) * (column ? number(a) - number(b) : byName(text(a), text(b))));
    table.tBodies[0].replaceChildren(...rows);
    table.parentElement.scrollTop = 0;
  }));
  const search = byId("class-filter"), plain = (text) => text.trim().replace(/\s+/g, " ").toLowerCase();
  const count = byId("class-count"), all = count?.textContent;
  if (search) follow(search, "input", () => {
    for (const row of rows) row.hidden = !plain(row.cells[0].textContent).includes(plain(search.value));
    const shown = rows.filter((row) => !row.hidden).length;
    count.textContent = shown === rows.length ? all
      : shown ? `${shown} of ${rows.length} classes.` : `No class has “${search.value.trim()}” in its name.`;
  });
}

// Matplotlib drew the axes and the pooled curves. Another class only needs other points on the same two lines.
function setUpCurves() {
  const curves = dataOf("curves"), choice = byId("curve-class"), rows = [...byId("class-table").tBodies[0].rows];
  const path = (name) => byId(`draw_precision_recall-curve-${name}`).querySelector("path");
  const area = path("area").getBBox();
  const note = byId("curve-note"), pooledNote = note.textContent;
  function show() {
    ["before", "after"].forEach((side, at) => {
      const precisions = curves[choice.value][at];
      const points = precisions.map((precision, step) =>
        `${area.x + area.width * step / (precisions.length - 1)} ${area.y + area.height * (1 - precision / 1000)}`);
      path(side).setAttribute("d", `M ${points.join(" L ")}`);
    });
    const chosen = rows.find((row) => row.dataset.label === choice.value), figure = (at) => chosen.cells[at].textContent;
    note.textContent = !chosen ? pooledNote
      : `At IoU 0.5, so the area under the curve is AP50: ${figure(5)} before and ${figure(6)} after. `
        + `AP, ${figure(2)} before and ${figure(3)} after, also counts nine stricter thresholds.`;
    for (const row of rows) row.classList.toggle("chosen", row.dataset.label === choice.value);
  }
  follow(choice, "change", show);
  for (const row of rows) row.addEventListener("click", () => {
    choice.value = row.dataset.label;
    show();
  });
  show();
}

function setUpRelations() {
  const maps = dataOf("maps"), acting = byId("map-acting"), other = byId("map-other");
  function signed(value) {
    const size = Math.abs(value).toFixed(2);
    return Number(size) ? (value < 0 ? "−" : "+") + size : "0";
  }

  // A pair's list holds an effect in hundredths for each place, and then a count for each.
  function cellOf(first, second, place) {
    const list = maps.pairs[first]?.[second], count = list?.[maps.places.length + place] ?? 0;
    return { count, effect: list && count >= maps.fewest ? list[place] / 100 : null };
  }

  function tint(target, effect) {
    if (effect === null) return;
    target.classList.add(effect < 0 ? "lowers" : "raises");
    target.style.setProperty("--depth", `${100 * Math.min(Math.abs(effect) / maps.full, 1)}%`);
  }

  function offer(select, labels, chosen) {
    const sorted = [...new Set([...labels, chosen])].sort((a, b) => byName(maps.names[a], maps.names[b]));
    select.replaceChildren(...sorted.map((label) => new Option(maps.names[label], label)));
    select.value = chosen;
  }

  function show(first, second) {
    offer(acting, Object.keys(maps.pairs), first);
    offer(other, Object.keys(maps.pairs[first] ?? {}), second);
    // The outer ring is one place, so one of its cells speaks for all.
    byId("map").replaceChildren(...[...maps.grid.flat(), maps.overlap].map((place, at) => {
      const { count, effect } = cellOf(first, second, place), cell = element("div", "");
      tint(cell, effect);
      if (place !== maps.grid[0][0] || at === 2) {
        const words = element("small", maps.places[place]), value = effect === null ? "–" : signed(effect);
        cell.append(words, element("b", value), element("small", count.toLocaleString("en")));
      }
      return cell;
    }));
    for (const cell of byId("matrix").querySelectorAll("[data-pair]")) {
      cell.classList.toggle("chosen", cell.dataset.pair === `${first} ${second}`);
    }
  }

  for (const source of document.querySelectorAll("[data-pair]")) {
    source.addEventListener("click", () => show(...source.dataset.pair.split(" ")));
  }
  // The whole matrix is one stop for the Tab key.
  const cells = [...byId("matrix").querySelectorAll("[data-pair]")];
  for (const cell of cells) {
    cell.tabIndex = cell === cells[0] ? 0 : -1;
    byKeyboard(cell, () => cell.click(), (across, down) => {
      const next = byId("matrix").rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + across];
      if (!next?.dataset.pair) return;
      for (const each of cells) each.tabIndex = each === next ? 0 : -1;
      next.focus();
      next.click();
    });
  }
  acting.addEventListener("change", () => {
    const partners = maps.pairs[acting.value] ?? {};
    show(acting.value, other.value in partners ? other.value : Object.keys(partners)[0] ?? other.value);
  });
  follow(other, "change", () => show(acting.value, other.value));
  show(...maps.first.map(String));
}

// All three panels enlarge the same spot, so that they can still be compared.
for (const comparison of document.querySelectorAll(".comparison")) {
  let spot = [0.5, 0.5];
  function look(large, ...shares) {
    spot = shares.map((share) => Math.min(Math.max(share, 0.2), 0.8));
    comparison.style.setProperty("--x", spot[0]);
    comparison.style.setProperty("--y", spot[1]);
    comparison.classList.toggle("large", large);
  }
  const isLarge = () => comparison.classList.contains("large");
  for (const frame of comparison.querySelectorAll(".frame")) frame.addEventListener("click", (click) => {
    const { x, y, width, height } = frame.getBoundingClientRect();
    look(!isLarge(), (click.clientX - x) / width, (click.clientY - y) / height);
  });
  comparison.tabIndex = 0;
  byKeyboard(comparison, () => look(!isLarge(), ...spot),
    (across, down) => isLarge() && look(true, spot[0] + across / 10, spot[1] + down / 10));
}
setUpClassTable();
setUpCurves();
if (byId("maps")) setUpRelations();
