// The keyboard. A group of many buttons is one stop for the Tab key, and arrow keys move within it.
const keysHint = document.getElementById("keys");
const stopsOf = group => all("button:enabled:not([hidden])", group);

function offerOneStop(group) {
  const stops = stopsOf(group);
  const likely = [".cell[aria-pressed='true']", ".cell.culprit:not(.dim)", ".cell:not(.dim)", "*"].map(kind => stops.find(stop => stop.matches(kind)));
  const current = stops.includes(document.activeElement) ? document.activeElement : likely.find(Boolean);
  for (const stop of stops) stop.tabIndex = stop === current ? 0 : -1;
  group.setAttribute("aria-describedby", keysHint.id);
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

function focusSearch() {
  const { top, bottom } = search.getBoundingClientRect();
  search.focus({ preventScroll: top >= 0 && bottom <= innerHeight });
  search.select();
}

document.addEventListener("keydown", event => {
  const { key, target } = event, group = target.closest("[data-roving]");
  if (event.ctrlKey || event.altKey || event.metaKey) return;
  if (key === "Escape") showAll();
  else if (key === "/" && target !== search) focusSearch();
  else if (group && /^(Arrow|Home|End)/.test(key)) {
    neighbour(stopsOf(group), target, key)?.focus();
    offerOneStop(group);
  } else return;
  event.preventDefault();
});

document.addEventListener("focusin", ({ target }) => {
  if (!target.matches(":focus-visible")) return;
  keysHint.hidden = !target.closest("[data-roving]");
  reveal(target);
});
document.addEventListener("focusout", () => { keysHint.hidden = true; });

clearButton.addEventListener("click", () => {
  // The button goes away. After a tap, the search field would bring up a phone's keyboard.
  const isByKey = clearButton.matches(":focus-visible");
  showAll();
  if (isByKey) focusSearch();
});

all("#groups").forEach(offerOneStop);
apply({});
