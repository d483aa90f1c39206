for (const graph of document.querySelectorAll("g")) {
  const boxes = [...graph.children].map((element) => ({
    element,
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
}
