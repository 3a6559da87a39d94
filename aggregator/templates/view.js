// Keeping the reader's place while parts of the page come and go, and keeping it clear of the bar.
const bar = document.getElementById("bar");
const topOf = element => element.getBoundingClientRect().top;
const isDrawn = element => element.getClientRects().length > 0;
const barBottom = () => Math.max(0, bar.getBoundingClientRect().bottom);
// Elements with their distances from the top of the window, the best first, and where that was.
let marks = [], markedAt = null;

// The items in the window, and then the section that holds them.
function landmarks() {
  if (topOf(bar) > 0) return [];
  const from = barBottom(), line = from + (innerHeight - from) / 3;
  const section = all("section").find(section => section.getBoundingClientRect().bottom > line);
  if (!section) return [];
  const items = topOf(section) >= from ? [] : all(".outline li, .row, .site", section);
  return [...items.filter(item => isDrawn(item) && topOf(item) >= from && topOf(item) < innerHeight), section];
}

// What was clicked stays under the pointer. Otherwise the marks last until the reader scrolls, so
// a search that finds nothing halfway through a word comes back to the same place.
function keepingPlace(source, change) {
  if (source || scrollY !== markedAt) marks = [source ?? [], landmarks()].flat().map(element => [element, topOf(element)]);
  change();
  const [mark, top] = marks.find(([element]) => isDrawn(element)) ?? [];
  if (!mark) document.documentElement.style.minHeight = "";
  else {
    // A section that has shrunk out of the window is shown from its heading.
    const isGone = mark.matches("section") && top < 0 && top + mark.offsetHeight < barBottom() + (innerHeight - barBottom()) / 3;
    const wanted = scrollY + topOf(mark) - (isGone ? barBottom() : top);
    // A page that got too short would slide down.
    document.documentElement.style.minHeight = `${wanted + innerHeight}px`;
    scrollTo(scrollX, wanted);
  }
  markedAt = source ? null : scrollY;
}

function reveal(element) {
  const covered = barBottom() + 4 - topOf(element);
  if (covered > 0 && !bar.contains(element)) scrollBy(0, -covered);
}

new ResizeObserver(() => document.body.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);
document.documentElement.classList.add("scripted");
