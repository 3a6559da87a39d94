// Finding ranks by their numbers, pids, groups, hosts and frames.
const holds = (words, text) => Boolean(text) && words.toLowerCase().includes(text);

// The words are noted before any choice rewords them. A path has its line, as in `/src/a.c:12`.
const searchable = all(".outline li, .site, .row").map(element => {
  const place = element.querySelector("i[title]"), line = place?.textContent.match(/:\d+$/) ?? "";
  return { element, words: element.textContent, path: place ? place.title + line : "" };
});

function markHits(text) {
  for (const { element, words, path } of searchable) {
    element.classList.toggle("hit", element.matches(".outline li") && (holds(words, text) || holds(path, text)));
    element.classList.toggle("by-path", !holds(words, text) && holds(path, text));
  }
}

// `6`, `0-5,7`, `rank 6` or `pid 4711`. A bare number may be either.
function findNumbers(text) {
  const [, kind = "", list] = text.match(/^(?:(rank|pid)s?)?\s*(.*)$/s);
  const items = list.replace(/\s*-\s*/g, "-").replace(/-$/, "").split(/[\s,]+/).filter(Boolean);
  if (!items.length || !items.every(item => /^\d+(-\d+)?$/.test(item))) return null;
  const pairs = items.map(item => item.split("-").map(Number)).map(([first, last = first]) => [first, last]);
  const ranks = kind === "pid" ? [] : pairs.filter(([first, last]) => first <= last && first < size);
  const isWanted = pid => kind !== "rank" && pairs.some(([first, last]) => kind ? first <= pid && pid <= last : first === pid && pid === last);
  const owners = Array.from(pids).filter(([, pid]) => isWanted(pid));
  return {
    parts: [...ranks.map(([first, last]) => range(first, Math.min(last, size - 1))), ...owners.map(([rank]) => range(rank, rank))],
    hint: kind !== "rank" && "lacksPids" in data ? ". This page lacks most pids, which the JSON report has" : "",
  };
}

function findWords(text) {
  const found = searchable.filter(({ words, path }) => holds(words, text) || holds(path, text));
  const holders = new Set(found.map(({ element }) => element.closest(".branch") ?? element));
  const parts = Array.from(holders).flatMap(holder => [holder, ...all(".leaf", holder)]).flatMap(setOf);
  const named = hosts.filter(host => holds(host.name, text.replace(/^host\s+/, "")));
  return { text, parts: parts.concat(named.map(host => host.set)) };
}

// `culprit` and `group B` mean what the page calls so.
function findLabel(text) {
  if (/^culprits?$/.test(text)) return { parts: setOf(document.getElementById("data")), hint: ". The report blames none" };
  const group = all(".group").find(group => `group ${group.querySelector(".letter").textContent}`.toLowerCase() === text);
  return group && { parts: setOf(group) };
}

function find() {
  const typed = search.value.trim(), text = typed.toLowerCase();
  apply(text ? { name: `“${typed}”`, ...(findNumbers(text) ?? findLabel(text) ?? findWords(text)) } : {});
}

search.addEventListener("input", find);
search.hidden = false;
