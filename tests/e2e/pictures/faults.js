// What is wrong with the page as it is laid out now. Each function gives a list of faults.
({
  texts() {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
    while (walker.nextNode()) {
      const node = walker.currentNode, element = node.parentElement;
      if (node.nodeValue.trim() && element.checkVisibility() && !element.closest("svg, .thin")) found.push([node, element]);
    }
    return found;
  },

  // Words that are tiny, or that reach beyond the window or a box around them. On a wide screen,
  // an icicle may shorten names, and a table may be scrolled.
  clipped() {
    const width = document.documentElement.clientWidth, range = document.createRange();
    const faults = this.texts().flatMap(([node, element]) => {
      if (width > 640 && element.closest(".icicle, .calls")) return [];
      range.selectNode(node);
      const words = range.getBoundingClientRect();
      if (parseFloat(getComputedStyle(element).fontSize) < 11) return `tiny: ${node.nodeValue}`;
      for (let outer = element; outer; outer = outer.parentElement) {
        const box = outer.getBoundingClientRect(), isBox = getComputedStyle(outer).display !== "inline";
        if (isBox && (words.left < box.left - 1 || words.right > Math.min(box.right, width) + 1)) return `clipped: ${node.nodeValue}`;
      }
      return [];
    });
    if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
    return faults;
  },

  // Every box stands clear of the others, and every arrow is drawn once.
  graph() {
    const drawn = selector => [...document.querySelectorAll(selector)].map(it => it.getBoundingClientRect()).filter(it => it.width || it.height);
    const boxes = drawn(".node"), arrows = document.querySelectorAll(".arrow").length;
    const overlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const faults = boxes.filter(a => boxes.some(b => overlap(a, b))).map(() => "boxes overlap");
    if (drawn(".link").some(link => boxes.some(box => overlap(link, box)))) faults.push("an arrow crosses a box");
    if (drawn(".arrow, .link").length !== arrows) faults.push("arrows are missing or doubled");
    return faults;
  },

  // Words with less contrast than WCAG asks for.
  faint() {
    const parts = colour => colour.match(/[\d.]+/g).slice(0, 3).map(Number);
    const luminance = colour => colour.map(part => part / 255)
      .map(part => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
      .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0);
    const behind = element => {
      const colour = getComputedStyle(element).backgroundColor;
      return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : parts(colour);
    };
    const opacity = element => element ? getComputedStyle(element).opacity * opacity(element.parentElement) : 1;
    return this.texts().flatMap(([node, element]) => {
      const ground = behind(element), share = opacity(element);
      const ink = parts(getComputedStyle(element).color).map((part, at) => part * share + ground[at] * (1 - share));
      const pair = [ink, ground].map(luminance), contrast = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
      return contrast < 4.5 ? `contrast ${contrast.toFixed(1)}: ${node.nodeValue}` : [];
    });
  },
})
