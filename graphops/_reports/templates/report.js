const all = (selector) => [...document.querySelectorAll(selector)];
const search = document.querySelector("input");
const chips = all("nav button");

function filter() {
  const pressed = chips.find((chip) => chip.getAttribute("aria-pressed") === "true");
  const text = search.value.trim().toLowerCase();
  const rows = all("tbody tr");
  for (const row of rows) {
    const isNamed = row.cells[0].textContent.toLowerCase().includes(text);
    row.hidden = !isNamed || (pressed && !row.querySelector("." + pressed.dataset.state));
  }
  document.getElementById("nothing").hidden = rows.some((row) => !row.hidden);
}

// The stylesheet shows the section that the address names, so the page works without this script.
function markSelected() {
  for (const link of all("td a")) {
    link.toggleAttribute("aria-current", link.hash === location.hash);
    if (link.hash === location.hash) link.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}

function stepThroughFailures(step) {
  const links = all("tr:not([hidden]) :is(.fail, .known) a");
  const at = links.findIndex((link) => link.hash === location.hash);
  if (links.length) location.replace(links.at((Math.max(at, -Math.max(step, 0)) + step) % links.length).href);
}

for (const chip of chips) {
  chip.onclick = () => {
    const wasPressed = chip.getAttribute("aria-pressed") === "true";
    for (const other of chips) other.setAttribute("aria-pressed", other === chip && !wasPressed);
    filter();
  };
}
for (const button of all(".replay button")) {
  button.onclick = async () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}
search.oninput = filter;
onhashchange = markSelected;
onkeydown = (event) => {
  if (event.target === search || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "n" || event.key === "p") stepThroughFailures(event.key === "n" ? 1 : -1);
  if (event.key === "/") {
    event.preventDefault();
    search.focus();
  }
};
onload = () => {
  const first = document.querySelector(".fail a");
  if (first && !location.hash) location.replace(first.href);
  markSelected();
};
