const all = (selector) => [...document.querySelectorAll(selector)];
const search = document.querySelector("input");
const chips = all("nav button");
const cells = all("td a");
const isShown = (link) => !link.closest("tr").hidden;
const cellAt = (hash) => cells.find((link) => link.hash === hash);
// The cell whose details were opened last.
let current;

// The table is one stop for Tab, and the arrow keys move within it.
function makeTabStop(chosen) {
  for (const link of cells) link.tabIndex = link === chosen ? 0 : -1;
}

function filter() {
  const pressed = chips.find((chip) => chip.getAttribute("aria-pressed") === "true");
  const text = search.value.trim().toLowerCase();
  const rows = all("tbody tr");
  for (const row of rows) {
    const isNamed = row.cells[0].textContent.toLowerCase().includes(text);
    row.hidden = !isNamed || (pressed && !row.querySelector("." + pressed.dataset.state));
  }
  for (const link of all("#ranked a")) link.parentElement.hidden = !isShown(cellAt(link.hash));
  document.getElementById("nothing").hidden = rows.some((row) => !row.hidden);
  makeTabStop(current && isShown(current) ? current : cells.find(isShown));
}

// The stylesheet shows the section that the address names, so the page works without this script.
function follow() {
  const target = document.querySelector("aside :target");
  const section = target?.closest("section");
  current?.removeAttribute("aria-current");
  if (!section) return current?.focus();
  current = cells.find((link) => decodeURIComponent(link.hash.slice(1)) === section.id);
  current.setAttribute("aria-current", "true");
  if (isShown(current)) makeTabStop(current);
  if (target !== section) target.open = true;
  target.scrollIntoView();
  (target === section ? section : target.querySelector("summary")).focus();
}

function stepThroughFailures(step) {
  const hashes = all("#ranked li:not([hidden]) a").map((link) => link.hash);
  if (!hashes.length) return;
  const at = hashes.indexOf(document.querySelector("[aria-current]")?.hash);
  location.hash = hashes.at(at < 0 ? Math.min(step, 0) : (at + step) % hashes.length);
  cellAt(location.hash).scrollIntoView({ block: "nearest", inline: "nearest" });
}

function moveInTable(from, across, down) {
  const row = from.closest("tr"), column = from.parentElement.cellIndex;
  const isInLine = (link) => (down ? link.parentElement.cellIndex === column : row.contains(link));
  const line = cells.filter((link) => isInLine(link) && isShown(link));
  const next = line[line.indexOf(from) + across + down] ?? from;
  makeTabStop(next);
  next.focus();
}

async function copy(button) {
  const { link } = button.dataset;
  const text = link ? new URL("#" + link, location).href : button.previousElementSibling.textContent;
  // Browsers keep the clipboard from pages that are served over plain HTTP.
  if (!navigator.clipboard) return prompt("Copy this:", text);
  await navigator.clipboard.writeText(text);
  button.dataset.label ??= button.textContent;
  button.textContent = document.getElementById("spoken").textContent = "Copied";
  setTimeout(() => {
    button.textContent = button.dataset.label;
    document.getElementById("spoken").textContent = "";
  }, 1500);
}

for (const chip of chips) {
  chip.onclick = () => {
    const wasPressed = chip.getAttribute("aria-pressed") === "true";
    for (const other of chips) other.setAttribute("aria-pressed", other === chip && !wasPressed);
    filter();
  };
}
for (const button of all("[data-copy], [data-link]")) button.onclick = () => copy(button);
search.oninput = onpageshow = filter;
onhashchange = follow;

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
onkeydown = (event) => {
  const { key, target } = event;
  if (target === search || event.ctrlKey || event.metaKey || event.altKey) return;
  // A key can arrive after the address has changed, and before the event that says so.
  if (location.hash && ["n", "p", "Escape"].includes(key)) follow();
  if (key === "n" || key === "p") stepThroughFailures(key === "n" ? 1 : -1);
  else if (key === "/") search.focus();
  else if (key === "Escape" && location.hash) location.hash = "";
  else if (key in ARROWS && cells.includes(target)) moveInTable(target, ...ARROWS[key]);
  else return;
  event.preventDefault();
};
onload = () => {
  const worst = document.querySelector("#ranked a:has(.fail, .unproven)");
  // On a narrow screen the details would cover the rest of the page.
  const hasRoom = document.querySelector("aside").checkVisibility();
  if (worst && hasRoom && !location.hash) location.replace(worst.href);
  follow();
};
