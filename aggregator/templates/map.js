// The rank map: a cell for each rank on a page of hosts, and a square for each host if pages are many.
const MAX_NUMBERED = 512, PAGE_CELLS = 256, PAGE_BLOCKS = 64, MAX_RINGS = 40;

// Group 0 is that of the ranks whose stacks are not on this page.
const hasFinished = "finished" in data;
const groups = [{ letter: hasFinished ? "" : "?", colour: "cn", length: Infinity }];
const groupOf = new Uint16Array(size);
for (const button of all("#groups [data-set]")) {
  const group = { letter: button.querySelector(".letter").textContent, colour: button.dataset.colour, length: 0 };
  eachRun(sets[button.dataset.set], (start, end) => {
    group.length += end - start;
    while (start < end) groupOf[start++] = groups.length;
  });
  groups.push(group);
}

const pids = new Map(data.pids.split(" ").map(pair => pair.split(":").map(Number)));
const hosts = data.hosts.split("\n").filter(Boolean).map(line => {
  const space = line.indexOf(" ");
  return { set: decode(line.slice(0, space)), silent: line[space + 1] === "-", name: line.slice(space + 2) };
});

// A block is a host's ranks, or a part of them.
const blocks = [], hostOf = new Int32Array(size).fill(-1);
{
  const order = new Uint32Array(size);
  let filled = 0;
  const addBlocks = (host, from) => {
    do {
      const ranks = order.subarray(from, Math.min(from + PAGE_CELLS, filled));
      blocks.push({ host, ranks, blamed: ranks.some(rank => culprits.has[rank]) });
    } while ((from += PAGE_CELLS) < filled);
  };
  hosts.forEach((host, index) => {
    const from = filled;
    eachRun(host.set, (start, end) => {
      for (let rank = start; rank < end; rank++) {
        if (hostOf[rank] >= 0) continue;
        hostOf[rank] = index;
        order[filled++] = rank;
      }
    });
    addBlocks(host, from);
  });
  const from = filled;
  for (let rank = 0; rank < size; rank++) if (hostOf[rank] < 0) order[filled++] = rank;
  const name = document.querySelector("#ranks .left-out") ? "host not shown" : "unknown host";
  if (filled > from) addBlocks({ name }, from);
}

function describeRank(rank) {
  const group = groups[groupOf[rank]], host = hosts[hostOf[rank]];
  return [
    `rank ${rank}`, culprits.has[rank] && "culprit", groupOf[rank] ? `group ${group.letter}` : !hasFinished && "no stack here",
    pids.has(rank) && `pid ${pids.get(rank)}`, host && `on ${host.name}`,
  ].filter(Boolean).join(", ");
}

class RankMap {
  constructor(element) {
    this.isPaged = size > MAX_NUMBERED || blocks.length > PAGE_BLOCKS;
    this.list = make("div", { className: size > MAX_NUMBERED ? "hosts" : "hosts numbered", role: "group", ariaLabel: "Ranks by host" });
    this.list.dataset.roving = "";
    element.replaceChildren(this.list);
    this.list.classList.toggle("finished", hasFinished);
    if (hasFinished && culprits.length) element.append(make("p", { className: "note" }, "▲ marks a culprit of some finding."));
    if (!hasFinished && groupOf.includes(0)) element.append(make("p", { className: "note" }, "“?” marks a rank whose stack was not read, or was left out of this page."));
    if (!this.isPaged) return;
    const turn = (words, step) => make("button", { className: "chip", onclick: () => this.turn(this.page + step) }, words);
    this.where = make("span", { className: "note", role: "status" });
    this.canvas = make("canvas", { role: "img" });
    this.canvas.onmousemove = event => { this.canvas.title = this.blockAt(event)?.host.name ?? ""; };
    this.canvas.onclick = event => this.blockAt(event) && chooseHost(this.blockAt(event), this.canvas);
    const unit = blocks.length > hosts.length + 1 ? `${PAGE_CELLS} ranks of a host` : "host";
    const blamed = blocks.filter(block => block.blamed).length;
    this.marking = blamed === blocks.length ? null : blamed > MAX_RINGS ? "filled to the edge" : "ringed";
    this.canvas.ariaLabel = `A square for each ${unit}${hasFinished ? "" : ", in the colour of its rarest group"}.`
      + (blamed === blocks.length ? " All have culprits." : blamed ? ` With culprits: ${count(blamed, "square")}, ${this.marking}.` : "");
    element.prepend(this.canvas, make("p", { className: "note" }, this.canvas.ariaLabel),
      make("div", { className: "pager" }, turn("‹ Previous hosts", -1), turn("Next hosts ›", 1), this.where));
    addEventListener("resize", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  // `source` is what was clicked. A click on a cell must not turn the page under it.
  show(choice, source) {
    this.choice = choice;
    const isChosen = block => !choice || block.ranks.some(rank => choice.has[rank]);
    for (const block of blocks) block.isChosen = isChosen(block);
    if (!this.pages || (this.isPaged && !this.list.contains(source))) {
      const shown = blocks.filter(block => block.isChosen);
      if (this.isPaged) shown.sort((a, b) => b.blamed - a.blamed);
      this.pages = [[]];
      let cells = 0;
      for (const block of shown) {
        cells += block.ranks.length;
        if (this.isPaged && (cells > PAGE_CELLS || this.pages[this.pages.length - 1].length === PAGE_BLOCKS)) {
          this.pages.push([]);
          cells = block.ranks.length;
        }
        this.pages[this.pages.length - 1].push(block);
      }
      this.turn(0);
    }
    this.mark();
    if (this.isPaged) this.draw();
  }

  turn(page) {
    this.page = (page + this.pages.length) % this.pages.length;
    this.list.replaceChildren(...this.pages[this.page].map(block => this.box(block)));
    this.where?.replaceChildren(`Page ${this.page + 1} of ${number(this.pages.length)}${culprits.length ? "; hosts with culprits come first" : ""}.`);
    this.mark();
  }

  mark() {
    for (const cell of all(".cell", this.list)) {
      const isChosen = Boolean(this.choice?.has[cell.dataset.rank]);
      cell.classList.toggle("dim", Boolean(this.choice) && !isChosen);
      cell.setAttribute("aria-pressed", chosenKey === `rank ${cell.dataset.rank}`);
    }
    offerOneStop(this.list);
  }

  box(block) {
    const { host, ranks } = block;
    const cells = Array.from(ranks, rank => {
      const { letter, colour } = groups[groupOf[rank]], title = describeRank(rank);
      const cell = make("button", {
        className: `cell ${colour}${culprits.has[rank] ? " culprit" : ""}`, title, ariaLabel: title,
        onclick: () => toggle({ key: `rank ${rank}`, parts: [range(rank, rank)], source: cell }),
      }, ...(size > MAX_NUMBERED ? [letter] : [make("b", {}, String(rank)), letter]));
      cell.dataset.rank = rank;
      return cell;
    });
    const span = ranks.length && size > MAX_NUMBERED ? ` ${count(ranks.length, "rank")}, from ${ranks[0]} to ${ranks[ranks.length - 1]}` : "";
    const name = make("button", { onclick: () => chooseHost(block, name) }, host.name, make("i", {}, span));
    if (host.silent) name.append(make("span", { className: "warning" }, " no answer"));
    return make("div", { className: "host" }, name, make("div", { className: "cells" }, ...cells));
  }

  draw() {
    const { canvas } = this, width = canvas.clientWidth;
    if (!width) return;
    const side = this.side = Math.max(2, Math.min(22, Math.floor(Math.sqrt(width * 240 / blocks.length))));
    this.margin = Math.max(8, side);
    this.columns = Math.max(1, Math.floor((width - 2 * this.margin) / side));
    const height = Math.ceil(blocks.length / this.columns) * side + 2 * this.margin;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
    const fills = groups.map(group => style.getPropertyValue(`--${group.colour}`));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(this.margin, this.margin);
    const corner = index => [index % this.columns * side, Math.floor(index / this.columns) * side];
    blocks.forEach((block, index) => {
      block.rarest ??= rarestGroup(block.ranks);
      const inner = block.blamed && this.marking === "filled to the edge" ? side : side - Math.ceil(side / 8);
      pen.globalAlpha = block.isChosen ? 1 : 0.25;
      pen.fillStyle = fills[block.rarest];
      pen.fillRect(...corner(index), inner, inner);
    });
    Object.assign(pen, { globalAlpha: 1, lineWidth: 2, strokeStyle: style.color });
    blocks.forEach((block, index) => {
      if (!block.blamed || this.marking !== "ringed") return;
      const [x, y] = corner(index).map(edge => edge + side * 0.44);
      pen.beginPath();
      pen.arc(x, y, Math.max(8, side * 0.8), 0, 2 * Math.PI);
      pen.stroke();
    });
  }

  blockAt({ offsetX, offsetY }) {
    const [column, row] = [offsetX, offsetY].map(offset => Math.floor((offset - this.margin) / this.side));
    return column >= 0 && column < this.columns ? blocks[row * this.columns + column] : undefined;
  }
}

// A culprit's group counts as the rarest.
function rarestGroup(ranks) {
  let rarest = 0;
  for (const rank of ranks) {
    if (culprits.has[rank]) return groupOf[rank];
    if (groups[groupOf[rank]].length < groups[rarest].length) rarest = groupOf[rank];
  }
  return rarest;
}

function chooseHost({ host, ranks }, source) {
  const parts = host.set ? [host.set] : Array.from(ranks, rank => range(rank, rank));
  const name = host.set ? `host ${host.name}` : `ranks from ${ranks[0]}`;
  toggle({ key: name, name, parts, source });
}
