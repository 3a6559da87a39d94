// What is said of a set of ranks is reworded for those of them that are chosen.
const originals = new Map();

// Without `words`, the element gets its own back.
function reword(element, words) {
  if (!element) return;
  if (!originals.has(element)) originals.set(element, element.textContent);
  element.textContent = words ? words(originals.get(element)) : originals.get(element);
}

const isPartly = (choice, set) => Boolean(choice?.among(set)) && choice.among(set) < lengthOf(set);

// `ranks 0-12 receive from the rank above` becomes `rank 5 receives from rank 6`.
function narrowStatement(holder, set, choice) {
  const isNarrowed = isPartly(choice, set), statement = holder.querySelector(".statement");
  holder.classList.toggle("narrowed", isNarrowed);
  holder.querySelector(".subject").textContent = isNarrowed ? `${choice.nameIn(set)} ` : "";
  reword(statement, isNarrowed && choice.among(set) === 1 && (() => {
    const { one, offset, after } = statement.dataset, [[rank]] = choice.runsIn(set, 1);
    return offset ? `${one}rank ${(rank + Number(offset) + size) % size}${after}` : one;
  }));
}

// Threads and waves are counted only for a whole group.
function narrowAmount(group, choice) {
  const [set] = setOf(group), share = () => `${number(choice.among(set))} of ${count(lengthOf(set), "rank")}`;
  const countsRanks = group.dataset.letter !== "";
  reword(group.querySelector(".amount"), isPartly(choice, set) && (whole => countsRanks ? share() : `${whole} in all (${share()} chosen)`));
}

// The chosen ranks' own count stands before the job's, as far as the rows can tell it.
function countUnmatched(choice) {
  const label = document.getElementById("unmatched");
  if (!label) return;
  const rows = choice ? all("#queues .row[data-set]") : [];
  const total = rows.reduce((sum, row) => sum + row.dataset.unmatched * choice.among(sets[row.dataset.set]), 0);
  const isExact = Boolean(choice?.length) && "complete" in label.dataset && choice.among(sets[label.dataset.complete]) === choice.length;
  label.hidden = !isExact && !total;
  label.textContent = label.hidden ? "" : `${choice.nameIn(everyRank)}: ${isExact ? "" : "at least "}${total ? number(total) : "none"} unmatched.`;
}

function showShares(choice) {
  for (const row of all(".row[data-set]")) narrowStatement(row, sets[row.dataset.set], choice);
  for (const need of all("[data-needy]")) {
    const set = sets[need.dataset.needy];
    narrowStatement(need, set, choice?.among(set) === 1 ? choice : null);
  }
  for (const group of all(".leaf[data-set], .group[data-set]")) narrowAmount(group, choice);
  for (const branch of all("#stacks .branch:not(.leaf)")) {
    const leaves = all(".leaf", branch).flatMap(setOf), isPart = choice && leaves.some(set => choice.among(set) < lengthOf(set));
    const chosen = () => number(leaves.reduce((sum, set) => sum + choice.among(set), 0));
    reword(branch.firstElementChild, isPart && (whole => `${whole} (${chosen()} chosen)`));
  }
  for (const total of all(".total")) reword(total, choice && (whole => `The whole job: ${whole}`));
  countUnmatched(choice);
}
