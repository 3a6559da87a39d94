// Choosing ranks, and hiding what is not theirs.
const [search, statusLine, clearButton, printNote] = ["search", "status", "clear", "filtered"].map(id => document.getElementById(id));
const isOut = element => element.classList.contains("out");
const icicles = all(".outline").filter(outline => outline.firstElementChild).map(outline => new Icicle(outline));
const rankMap = new RankMap(document.getElementById("map"));
// It stands for what was clicked. A search has none, so no click undoes one.
let chosenKey = null;

// Without `parts`, everything is shown.
function apply({ key = null, name, parts, source, text = "", hint = "" }) {
  const choice = parts && new Choice(parts);
  chosenKey = key;
  keepingPlace(source, () => {
    hideOthers(choice);
    showShares(choice);
    markHits(text);
    for (const button of all("[data-pick]")) button.setAttribute("aria-pressed", key === sets[button.dataset.pick]);
    for (const icicle of icicles) icicle.show(text);
    rankMap.show(choice, source ?? null);
    statusLine.textContent = choice ? describeChoice(name, choice, hint) : "";
    printNote.textContent = `This copy is filtered. ${statusLine.textContent}. What concerns only other ranks is left out`
      + (culprits.length ? ", unless they are culprits." : ".");
    clearButton.hidden = printNote.hidden = !choice;
    document.body.classList.toggle("filtered", Boolean(choice));
  });
}

function hideOthers(choice) {
  for (const element of all("main [data-set]")) {
    element.classList.toggle(element.matches(".dims") ? "dim" : "out", Boolean(choice) && !choice.among(sets[element.dataset.set]));
  }
  for (const branch of all(".branch:not(.leaf)").reverse()) {
    branch.classList.toggle("out", !branch.querySelector(":scope > .branch:not(.out)"));
  }
  if (choice) for (const branch of all(".branch:not([open], .out)")) branch.open = true;
  const words = !choice?.length ? "No rank is chosen." : `This list has nothing for ${choice.nameIn(everyRank)}.`;
  for (const note of all(".nothing")) {
    const items = Array.from(note.previousElementSibling.children);
    note.hidden = !items.length || !items.every(isOut);
    note.textContent = words;
  }
}

function describeChoice(name, choice, hint) {
  if (choice.length === 0) return `No rank fits ${name}${hint}`;
  if (choice.length === 1) return `Showing ${describeRank(choice.has.indexOf(1))}`;
  return `Showing ${name}: ${number(choice.length)} of ${count(size, "rank")}`;
}

// A second click on the same thing shows everything again.
function toggle(wish) {
  search.value = "";
  apply(wish.key === chosenKey ? { source: wish.source } : wish);
}

function showAll() {
  search.value = "";
  apply({});
}

document.addEventListener("click", event => {
  const button = event.target.closest("[data-pick]");
  if (!button) return;
  // A button in a branch's heading does not fold the branch.
  event.preventDefault();
  const letter = button.querySelector(".letter"), who = button.querySelector(".who") ?? button, set = sets[button.dataset.pick];
  toggle({ key: set, name: letter ? `group ${letter.textContent}` : who.textContent, parts: [set], source: button });
});

// No filter takes the culprits off paper.
for (const element of all("main [data-set]").filter(element => culprits.among(sets[element.dataset.set]))) {
  for (let part = element; part; part = part.parentElement.closest(".branch")) part.classList.add("blamed");
}
