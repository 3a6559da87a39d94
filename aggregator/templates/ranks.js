// Sets of ranks, as src/render/html/sets.rs writes them, and a choice of ranks.
const data = document.getElementById("data").dataset;
const size = Number(data.size);
const all = (selector, within = document) => Array.from(within.querySelectorAll(selector));
const count = (n, noun) => `${n.toLocaleString("en-US")} ${noun}${n === 1 ? "" : "s"}`;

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
}

const culprits = new Choice("set" in data ? [sets[data.set]] : []);
