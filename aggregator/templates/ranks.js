// Sets of ranks, as src/render/html/sets.rs writes them, and a choice of ranks.
const data = document.getElementById("data").dataset;
const size = Number(data.size);
const all = (selector, within = document) => Array.from(within.querySelectorAll(selector));
const number = n => n.toLocaleString("en-US");
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

// Strings among the children become text, never markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A set is a list of numbers: a distance with two flags, then perhaps a length and a count.
function decode(encoded) {
  const bytes = atob(encoded), numbers = new Uint32Array(bytes.length);
  let length = 0;
  for (let at = 0, shift = 0; at < bytes.length; at++) {
    const byte = bytes.charCodeAt(at);
    numbers[length] |= (byte & 127) << shift;
    shift = byte < 128 ? 0 : shift + 7;
    if (byte < 128) length++;
  }
  // The first says how many follow.
  return numbers.subarray(1, length);
}

const range = (first, last) => [first * 4 + 1, last + 1 - first];

function eachRun(set, visit) {
  for (let at = 0, end = 0; at < set.length;) {
    const head = set[at++], length = head & 1 ? set[at++] : 1;
    for (let left = head & 2 ? set[at++] : 1; left > 0; left--) {
      const start = end + (head >>> 2);
      end = start + length;
      if (start < size) visit(start, Math.min(end, size));
    }
  }
}

const sets = data.sets.split(" ").map(decode);
const setOf = element => "set" in element.dataset ? [sets[element.dataset.set]] : [];

const lengths = new Map();

function lengthOf(set) {
  if (!lengths.has(set)) {
    let length = 0;
    eachRun(set, (start, end) => { length += end - start; });
    lengths.set(set, length);
  }
  return lengths.get(set);
}

const MAX_NAMED_RUNS = 6;

// The union of some sets.
class Choice {
  constructor(parts) {
    const has = this.has = new Uint8Array(size), before = this.before = new Uint32Array(size + 1);
    for (const set of new Set(parts)) {
      eachRun(set, (start, end) => {
        while (start < end) has[start++] = 1;
      });
    }
    for (let rank = 0; rank < size; rank++) before[rank + 1] = before[rank] + has[rank];
    this.length = before[size];
    this.known = new Map();
  }

  // How many of its ranks are in a set.
  among(set) {
    if (!this.known.has(set)) {
      let shared = 0;
      eachRun(set, (start, end) => { shared += this.before[end] - this.before[start]; });
      this.known.set(set, shared);
    }
    return this.known.get(set);
  }

  // The first `most` runs of its ranks that are in a set, each as its first and last rank.
  runsIn(set, most) {
    const runs = [];
    eachRun(set, (start, end) => {
      while (runs.length < most && this.before[end] > this.before[start]) {
        const first = this.has.indexOf(1, start);
        for (start = first; start < end && this.has[start];) start++;
        runs.push([first, start - 1]);
      }
    });
    return runs;
  }

  // Those ranks in words: `rank 5`, `ranks 1-3,7`, or `12 ranks` if they are scattered.
  nameIn(set) {
    const runs = this.runsIn(set, MAX_NAMED_RUNS + 1), length = this.among(set);
    if (runs.length > MAX_NAMED_RUNS) return count(length, "rank");
    return `${length === 1 ? "rank" : "ranks"} ${runs.map(([first, last]) => first === last ? first : `${first}-${last}`)}`;
  }
}

const everyRank = range(0, size - 1);
const culprits = new Choice(setOf(document.getElementById("data")));
