// Sorts tables and browses failures. Users' text only ever becomes text nodes, never markup.
"use strict";
const data = JSON.parse(document.getElementById("failure-data").textContent); // made by failures.py
const dialog = document.querySelector("dialog");
const filters = dialog.querySelector("form").elements;
const PAGE = 48;
let shownCount = PAGE;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A cell's data-value is lowest where it is worst. Cells without one follow those with one, and sort as text.
function sortBy(heading) {
  const table = heading.closest("table");
  const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const rows = [...table.tBodies[0].rows].sort((...pair) => {
    const [a, b] = pair.map(row => row.cells[heading.cellIndex]);
    if (a.dataset.value && b.dataset.value) return direction * (a.dataset.value - b.dataset.value);
    if (a.dataset.value || b.dataset.value) return a.dataset.value ? -1 : 1;
    return direction * a.textContent.trim().localeCompare(b.textContent.trim(), "en", { numeric: true });
  });
  table.tBodies[0].append(...rows);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
}

const className = row => (row < 0 ? data.nothing : data.classes[row]);
const labelName = row => (row < 0 ? "no sign" : data.classes[row]);
// Legible failures come first, then those with an original to compare. Examples are saved in a varied order.
const mostTelling = (a, b) => !!a.remark - !!b.remark || b.pictures.length - a.pictures.length || a.order - b.order;

function failuresOf(list) {
  return list.parts.flatMap(([number, mask]) => {
    const figure = data.figures[number];
    const bits = mask === null ? null : atob(mask); // one for each of the figure's failures: whether the list has it
    let image = 0;
    return figure.steps.flatMap((step, row) => {
      image += step;
      if (bits !== null && !((bits.charCodeAt(row >> 3) >> (row & 7)) & 1)) return [];
      const [file, label] = data.images[image];
      const [threat, pictures, remark, boxes] = data.examples[figure.examples[image]] ?? [];
      const example = pictures && { threat, pictures, remark, boxes, order: figure.examples[image] };
      return { file, label, answer: figure.answers[row], threat: figure.title, example };
    });
  });
}

// Offers the classes that these failures have under `key`, the commonest first, and keeps those of the chosen one.
function filtered(failures, key, chosen) {
  const counts = new Map(chosen === null ? [] : [[chosen, 0]]);
  for (const failure of failures) counts.set(failure[key], (counts.get(failure[key]) ?? 0) + 1);
  const name = key === "label" ? labelName : className;
  const options = [...counts].sort((a, b) => b[1] - a[1]).map(([row, count]) => new Option(`${name(row)} (${count})`, row));
  filters[key].replaceChildren(new Option("Any", ""), ...options);
  filters[key].value = chosen ?? "";
  return failures.filter(failure => chosen === null || failure[key] === chosen);
}

function caption({ file, label, answer, threat, example }) {
  const reading = answer === label ? [" read correctly, but not proven"] : [" read as ", element("b", {}, className(answer))];
  const isUnchanged = example?.pictures.length === 1 && example.threat !== threat;
  const cause = isUnchanged ? `${threat}; misread even when clean` : (example?.threat ?? threat);
  const remark = example?.remark ? [element("br"), element("i", {}, example.remark)] : [];
  return [element("b", {}, labelName(label)), ...reading, element("br"), cause, ...remark, element("br"), element("code", {}, file)];
}

function box([kind, label, style]) {
  return element("span", { className: `box ${kind}`, style }, element("span", {}, label));
}

function card(failure) {
  const { pictures, boxes } = failure.example;
  const labels = pictures.length > 1 ? ["Original", "What the model saw"] : ["Original, as the model saw it"];
  const labelled = pictures.map((picture, index) => {
    const image = element("img", { className: "pixels", src: data.pictures[picture], alt: labels[index] });
    const drawn = index === pictures.length - 1 ? boxes.map(box) : [];
    return element("div", {}, element("span", { className: "boxed" }, image, ...drawn), element("small", {}, labels[index]));
  });
  const pair = element("div", { className: "pair" }, ...labelled);
  return element("figure", { className: "card", tabIndex: -1 }, pair, element("figcaption", {}, ...caption(failure)));
}

function show(number, label, answer) {
  const list = data.lists[number];
  filters.list.value = number;
  const failures = filtered(filtered(failuresOf(list), "label", label), "answer", answer);
  const pictured = failures.filter(failure => failure.example).sort((a, b) => mostTelling(a.example, b.example));
  const others = failures.filter(failure => !failure.example);
  const count = failures.length === 1 ? "1 failure" : `${failures.length.toLocaleString("en")} failures`;
  dialog.querySelector("[role=status]").textContent =
    `${count} of ${list.model}, ${pictured.length.toLocaleString("en")} with pictures here.`;
  dialog.querySelector(".cards").replaceChildren(...pictured.slice(0, shownCount).map(card));
  dialog.querySelector(".unpictured").replaceChildren(...others.slice(0, Math.max(0, shownCount - pictured.length)).map(failure => element("li", { tabIndex: -1 }, ...caption(failure))));
  dialog.querySelector(".more").hidden = shownCount >= failures.length;
}

function showChosen(count) {
  shownCount = count;
  show(...["list", "label", "answer"].map(key => (filters[key].value === "" ? null : Number(filters[key].value))));
}

for (const model of new Set(data.lists.map(list => list.model))) {
  const options = data.lists.flatMap((list, number) => (list.model === model ? new Option(list.title, number) : []));
  filters.list.append(element("optgroup", { label: model }, ...options.sort((a, b) => a.text.localeCompare(b.text))));
}
for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.replaceChildren(element("button", { onclick: () => sortBy(heading) }, ...heading.childNodes));
}

// The button may vanish, so the focus moves on to the first failure that it brought.
function showMore() {
  const shownBefore = shownCount;
  showChosen(shownCount * 2);
  dialog.querySelectorAll(".card, .unpictured li")[shownBefore].focus();
}

// The open dialog is a step in the browser's history, so that Back closes it and stays on the report.
function browse(link) {
  shownCount = PAGE;
  show(...JSON.parse(link.dataset.failures));
  dialog.showModal();
  dialog.scrollTop = 0;
  history.pushState({ hasDialog: true }, "");
}

function unfold(button) {
  button.setAttribute("aria-expanded", "true");
  Object.assign(button.nextElementSibling, { tabIndex: -1 }).focus();
}

function openFoldsAround(target) {
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

addEventListener("popstate", () => history.state?.hasDialog || dialog.close());
dialog.addEventListener("close", () => !dialog.open && history.state?.hasDialog && history.back());
dialog.addEventListener("change", () => showChosen(PAGE));
dialog.addEventListener("click", ({ target }) => {
  if (target === dialog || target.matches(".close")) dialog.close(); // the sheet fills it, so that was the backdrop
  if (target.matches(".more")) showMore();
  if (target.matches(".print")) print();
});
document.addEventListener("click", event => {
  const link = event.target.closest("a");
  if (event.target.matches(".unfold")) unfold(event.target);
  if (link?.dataset.failures) {
    event.preventDefault();
    browse(link);
  } else if (link) openFoldsAround(document.getElementById(link.hash.slice(1)));
});
const widths = new ResizeObserver(entries => {
  for (const { target } of entries) target.classList.toggle("is-wide", target.scrollWidth > target.clientWidth + 1);
});
for (const box of document.querySelectorAll(".scroll")) widths.observe(box);
if (history.state?.hasDialog) history.replaceState(null, ""); // after a reload
document.body.classList.add("has-scripts");
