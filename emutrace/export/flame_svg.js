// Zoom and search. Names come from a guest, so they are only ever handled as textContent.
for (const graph of document.querySelectorAll("svg.flames:not(.ready)")) {
  const SLACK = 1e-5; // Places are rounded.
  const LEAST_LABEL_PIXELS = 24;
  const status = graph.querySelector(".status");
  const frames = [...graph.querySelectorAll(".frame")].map((element) => {
    const [left, top, width] = ["x", "y", "width"].map((a) => parseFloat(element.getAttribute(a)));
    return { element, left, top, width, name: element.querySelector("text").textContent };
  });
  let focus = frames[0];
  let summary = status.textContent;

  const holds = (outer, inner) =>
    inner.left > outer.left - SLACK && inner.left + inner.width < outer.left + outer.width + SLACK;

  const zoom = (chosen) => {
    focus = chosen;
    const pixels = graph.querySelector(".paper").getBoundingClientRect().width;
    const scale = 100 / (focus.width || 100);
    for (const frame of frames) {
      const isAbove = frame.top < focus.top;
      const width = isAbove ? 100 : frame.width * scale;
      const { element } = frame;
      element.classList.toggle("above", isAbove);
      element.classList.toggle("outside", !(isAbove ? holds(frame, focus) : holds(focus, frame)));
      element.classList.toggle("narrow", (width * pixels) / 100 < LEAST_LABEL_PIXELS);
      element.setAttribute("x", `${isAbove ? 0 : (frame.left - focus.left) * scale}%`);
      element.setAttribute("width", `${width}%`);
    }
  };

  const search = (text) => {
    let share = 0;
    let countedTo = 0; // A frame comes before its children, which must not count again.
    for (const frame of frames) {
      const isFound = Boolean(text) && frame.name.includes(text);
      frame.element.classList.toggle("found", isFound);
      if (isFound && frame.left > countedTo - SLACK) {
        share += frame.width;
        countedTo = frame.left + frame.width;
      }
    }
    summary = status.textContent = text ? `${text}: ${share.toFixed(1)}% of all` : "";
  };

  for (const frame of frames) {
    const details = frame.element.querySelector("title").textContent;
    frame.element.addEventListener("click", () => zoom(frame));
    frame.element.addEventListener("mouseenter", () => (status.textContent = details));
    frame.element.addEventListener("mouseleave", () => (status.textContent = summary));
  }
  graph.querySelector(".search").addEventListener("click", () => search(prompt("Part of a name")));
  addEventListener("resize", () => zoom(focus));
  graph.classList.add("ready");
  zoom(focus);
}
