// Choosing ranks by a click or a search, and hiding what is not theirs.
const [search, statusLine, clearButton] = ["search", "status", "clear"].map(id => document.getElementById(id));
const setOf = element => "set" in element.dataset ? [sets[element.dataset.set]] : [];
const holds = (words, text) => Boolean(text) && words.toLowerCase().includes(text);
const icicles = all(".outline").filter(outline => outline.firstElementChild).map(outline => new Icicle(outline));
const rankMap = new RankMap(document.getElementById("map"));
let chosenName = null;

// Without `parts`, everything is shown.
function apply({ name = null, parts, source, text = "" }) {
  const choice = parts && new Choice(parts), top = source?.getBoundingClientRect().top;
  chosenName = name;
  for (const element of all("main [data-set]")) {
    const isOut = Boolean(choice) && !choice.among(sets[element.dataset.set]);
    if (element.matches(".dims")) element.classList.toggle("dim", isOut);
    else element.hidden = isOut;
  }
  for (const branch of all(".branch:not(.leaf)").reverse()) {
    branch.hidden = !branch.querySelector(":scope > .branch:not([hidden])");
  }
  if (choice) for (const branch of all(".branch:not([open]):not([hidden])")) branch.open = true;
  for (const note of all(".nothing")) {
    const items = Array.from(note.previousElementSibling.children);
    note.hidden = !items.length || items.some(item => !item.hidden);
  }
  for (const button of all("[data-pick]")) {
    button.setAttribute("aria-pressed", parts?.length === 1 && parts[0] === sets[button.dataset.pick]);
  }
  for (const frame of all(".outline li")) frame.classList.toggle("hit", holds(frame.textContent, text));
  for (const icicle of icicles) icicle.show(text);
  rankMap.show(choice, source ?? null);
  statusLine.textContent = choice ? describeChoice(name, choice) : "";
  clearButton.hidden = !choice;
  // What was clicked stays under the pointer while things above it come and go.
  if (source?.getClientRects().length) scrollBy(0, source.getBoundingClientRect().top - top);
}

function describeChoice(name, choice) {
  if (choice.length === 0) return `No rank fits ${name}`;
  if (choice.length === 1) return `Showing ${describeRank(choice.has.indexOf(1))}`;
  return `Showing ${name}: ${choice.length.toLocaleString("en-US")} of ${count(size, "rank")}`;
}

// A second click on the same thing shows everything again.
function toggle(name, parts, source) {
  search.value = "";
  apply(name === chosenName ? { source } : { name, parts, source });
}

function showAll() {
  search.value = "";
  apply({});
}

// `6`, `0-5,7` or `rank 6` are ranks. Anything else is looked for in frames, rows and host names.
function find() {
  const typed = search.value.trim(), text = typed.toLowerCase(), name = `“${typed}”`;
  if (!text) return apply({});
  const numbers = text.replace(/^ranks?\s*/, "").replace(/\s*-\s*/g, "-").replace(/-$/, "").split(/[\s,]+/).filter(Boolean);
  if (numbers.length && numbers.every(item => /^\d+(-\d+)?$/.test(item))) {
    const pairs = numbers.map(item => item.split("-").map(Number)).map(([first, last = first]) => [first, Math.min(last, size - 1)]);
    return apply({ name, parts: pairs.filter(([first, last]) => first <= last).map(pair => range(...pair)) });
  }
  const branches = all(".outline li").filter(frame => holds(frame.textContent, text)).map(frame => frame.closest(".branch"));
  const leaves = Array.from(new Set(branches)).flatMap(branch => [branch, ...all(".leaf", branch)]);
  const rows = all(".row").filter(row => holds(row.textContent, text));
  const named = hosts.filter(host => holds(host.name, text)).map(host => host.set);
  apply({ name, text, parts: [...leaves, ...rows].flatMap(setOf).concat(named) });
}

// A group of many buttons is one stop for the Tab key, and arrow keys move within it.
const stopsOf = group => all("button:enabled:not([hidden])", group);

function offerOneStop(group) {
  const stops = stopsOf(group), current = stops.includes(document.activeElement) ? document.activeElement : stops[0];
  for (const stop of stops) stop.tabIndex = stop === current ? 0 : -1;
}

function neighbour(stops, from, key) {
  const at = stops.indexOf(from), way = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (!way) return stops[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: stops.length - 1 }[key]];
  const own = from.getBoundingClientRect();
  let nearest, least = Infinity;
  for (const stop of stops) {
    const box = stop.getBoundingClientRect(), onward = (box.top - own.top) * way;
    const distance = onward * 20 + Math.max(0, box.left - own.left - 4, own.left + 4 - box.right);
    if (onward > 4 && distance < least) [nearest, least] = [stop, distance];
  }
  return nearest;
}

function pick(button) {
  const letter = button.querySelector(".letter"), who = button.querySelector(".who") ?? button;
  const words = letter ? `group ${letter.textContent}` : who.textContent;
  // Two buttons may name one set in different words, or two sets in the same words.
  chosenName = button.getAttribute("aria-pressed") === "true" ? words : null;
  toggle(words, [sets[button.dataset.pick]], button);
}

document.addEventListener("click", event => {
  const button = event.target.closest("[data-pick]");
  if (!button) return;
  // A button in a branch's heading does not fold the branch.
  event.preventDefault();
  pick(button);
});

document.addEventListener("keydown", event => {
  const { key, target } = event, group = target.closest("[data-roving]");
  if (event.ctrlKey || event.altKey || event.metaKey) return;
  if (key === "Escape") showAll();
  else if (key === "/" && target !== search) search.focus();
  else if ((key === "Enter" || key === " ") && target.matches("g[data-pick]")) pick(target);
  else if (group && /^(Arrow|Home|End)/.test(key)) {
    neighbour(stopsOf(group), target, key)?.focus();
    offerOneStop(group);
  } else return;
  event.preventDefault();
});

search.addEventListener("input", find);
clearButton.addEventListener("click", () => {
  showAll();
  search.focus();
});
search.hidden = false;
all("#groups").forEach(offerOneStop);
apply({});
