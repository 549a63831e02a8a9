"use strict";
const form = document.getElementById("filters");
const cells = [...document.querySelectorAll(".cell")];

function filter() {
  const off = [...form.querySelectorAll("[name=verdict]:not(:checked)")].map((box) => box.value);
  const chosen = [...form.querySelectorAll("select")].filter((select) => select.value);
  const words = form.elements.text.value.toLowerCase().split(/\s+/);
  for (const cell of cells) {
    cell.hidden =
      off.includes(cell.dataset.verdict) ||
      chosen.some((select) => JSON.parse(cell.dataset.axes)[select.dataset.axis] !== select.value) ||
      !words.every((word) => cell.dataset.text.toLowerCase().includes(word));
  }
  for (const tile of document.querySelectorAll(".tile[href]")) {
    tile.hidden = document.getElementById(tile.hash.slice(1)).hidden;
  }
  for (const row of document.querySelectorAll("tr:has(.tile)")) {
    row.hidden = !row.querySelector(".tile:not([hidden])");
  }
  form.elements.shown.value = `${cells.filter((cell) => !cell.hidden).length} of ${cells.length} shown`;
}

function reveal(hash) {
  const cell = document.getElementById(hash.slice(1));
  if (cells.includes(cell)) cell.open = true;
}

form.hidden = false;
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", (event) => reveal(event.target.closest(".tile")?.hash ?? ""));
window.addEventListener("hashchange", () => reveal(location.hash));
filter();
reveal(location.hash);
