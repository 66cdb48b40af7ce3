// It listens on the whole view, since turning a page replaces the cards.
for (const root of document.querySelectorAll(".jaxplain.explanations:not([data-listens])")) {
  root.dataset.listens = "";
  root.addEventListener("click", ({ target }) => {
    const chosen = target.closest(".outputs button");
    if (!chosen) return;
    const [shades, scores] = [chosen.dataset.shades.split(" "), chosen.dataset.scores.split(" ")];
    for (const button of chosen.parentElement.children) button.setAttribute("aria-pressed", button === chosen);
    chosen.closest(".lit").querySelectorAll(".text span:not(.unread)").forEach((unit, number) => {
      unit.className = shades[number];
      unit.title = scores[number];
    });
  });
}
