// An icicle, drawn from an outline: a box for each frame, as wide as the stacks that pass through it.
const ROW = 23;

class Icicle {
  constructor(outline) {
    this.element = make("div", { className: "icicle", role: "group", ariaLabel: "The same tree as an icicle" });
    this.element.dataset.roving = "";
    this.note = make("p", { className: "note widened" }, "Narrow groups are widened so that they can be seen.");
    this.leaves = [];
    this.root = this.read(outline.firstElementChild, 0);
    outline.before(this.element, this.note);
  }

  read(branch, row) {
    const { colour = "", letter, weight } = branch.dataset, first = this.leaves.length;
    const node = { branch, boxes: [], weight: Number(weight) };
    const add = (label, className, ...children) => {
      const box = make("button", { className: `${colour} ${className}`, title: label, tabIndex: -1 }, ...children);
      box.onclick = () => {
        const below = this.leaves.slice(first, node.end).flatMap(leaf => setOf(leaf.branch));
        toggle({ key: box, name: letter ? `group ${letter}` : label, parts: below, source: box });
      };
      box.style.top = `${row++ * ROW}px`;
      node.boxes.push(this.element.appendChild(box));
    };
    for (const frame of branch.querySelector("ol").children) {
      const [name, place] = ["b", "i"].map(tag => frame.querySelector(tag).textContent);
      add(`${name} ${place}`.trim(), "", name, " ", make("i", {}, place));
    }
    if (weight) {
      node.isBlamed = Boolean(branch.querySelector(".blame"));
      add("", "foot");
      this.leaves.push(node);
    }
    node.rows = row;
    node.children = Array.from(branch.children).filter(child => child.matches(".branch")).map(child => this.read(child, row));
    node.end = this.leaves.length;
    return node;
  }

  // The branches that the outline shows fill the width.
  show(text) {
    const shown = this.leaves.filter(leaf => !isOut(leaf.branch));
    for (const { branch, boxes, isBlamed } of shown) {
      const { letter } = branch.dataset, foot = boxes[boxes.length - 1];
      foot.title = foot.textContent = [isBlamed && "▲", letter && `${letter}:`, branch.querySelector(".amount").textContent].filter(Boolean).join(" ");
    }
    const total = shown.reduce((sum, leaf) => sum + leaf.weight, 0);
    const blamed = shown.filter(leaf => leaf.isBlamed).length;
    const least = leaf => Math.max(Math.min(0.2, 0.6 / shown.length), leaf.isBlamed ? Math.min(0.2, 0.5 / blamed) : 0);
    for (const leaf of shown) leaf.width = Math.max(leaf.weight / total, least(leaf));
    const whole = shown.reduce((sum, leaf) => sum + leaf.width, 0);
    let rows = 0;
    const place = (node, left) => {
      let right = left + (node.weight && !isOut(node.branch) ? node.width / whole : 0);
      for (const child of node.children) right = place(child, right);
      if (right > left) rows = Math.max(rows, node.rows);
      for (const box of node.boxes) {
        box.hidden = right === left;
        box.classList.toggle("thin", right - left < 0.02);
        box.classList.toggle("hit", holds(box.title, text));
        Object.assign(box.style, { left: `${left * 100}%`, width: `${(right - left) * 100}%` });
      }
      return right;
    };
    place(this.root, 0);
    this.element.style.height = `${rows * ROW}px`;
    this.note.hidden = shown.every(leaf => leaf.width === leaf.weight / total);
    offerOneStop(this.element);
  }
}
