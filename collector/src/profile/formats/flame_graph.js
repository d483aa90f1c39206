const search = /** @type {HTMLInputElement} */ (document.querySelector("input"));
const matched = /** @type {HTMLOutputElement} */ (document.querySelector("output"));

/** For each event, its boxes in the order of drawing: a box comes before its callees. */
const graphs = [...document.querySelectorAll("g")].map((graph) => {
  const boxes = [...graph.children].map((element) => ({
    element,
    name: (element.querySelector("text")?.textContent ?? "").toLowerCase(),
    left: parseFloat(element.getAttribute("x") ?? "0"),
    width: parseFloat(element.getAttribute("width") ?? "0"),
  }));
  graph.addEventListener("click", (click) => {
    const chosen = boxes.find((box) => box.element.contains(/** @type {Node} */ (click.target)));
    if (!chosen) return;
    /** @param {number} x */
    const place = (x) => Math.min(100, Math.max(0, (100 * (x - chosen.left)) / chosen.width));
    for (const { element, left, width } of boxes) {
      element.setAttribute("x", `${place(left)}%`);
      element.setAttribute("width", `${place(left + width) - place(left)}%`);
    }
  });
  return boxes;
});

search.addEventListener("input", () => {
  const wanted = search.value.toLowerCase();
  const shares = graphs.map((boxes) => {
    let share = 0;
    // A match below another match must not count again.
    let countedUpTo = 0;
    for (const { element, name, left, width } of boxes) {
      const isMatch = wanted !== "" && name.includes(wanted);
      element.classList.toggle("match", isMatch);
      if (isMatch && left + width / 2 > countedUpTo) {
        share += width;
        countedUpTo = left + width;
      }
    }
    return `${share.toFixed(1)}%`;
  });
  matched.textContent = wanted === "" ? "" : `matches ${shares.join(", ")}`;
});
