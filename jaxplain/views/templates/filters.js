// A notebook may hold many views and run this once for each, so it uses no ids and no globals.
for (const root of document.querySelectorAll(".jaxplain.explanations:has(.controls[hidden])")) {
  const perPage = {{ per_page }};
  const list = root.querySelector(".cards");
  const form = root.querySelector(".toolbar");
  const { label, wrong, previous, next, status } = form.elements;
  const cards = [...list.children];
  let page = 0;

  const show = () => {
    const matches = cards.filter(
      ({ dataset }) => (!label?.value || dataset.label === label.value) && (!wrong?.checked || "wrong" in dataset),
    );
    const first = page * perPage;
    const shown = matches.slice(first, first + perPage);
    list.innerHTML = shown.map((card) => (card.tagName === "SCRIPT" ? card.text : card.outerHTML)).join("");
    status.value = shown.length ? `${first + 1}–${first + shown.length} of ${matches.length}` : "No text matches";
    previous.disabled = page === 0;
    next.disabled = first + perPage >= matches.length;
    previous.hidden = next.hidden = cards.length <= perPage;
  };
  const turnTo = (number) => {
    page = number;
    show();
    if (root.getBoundingClientRect().top < 0) root.scrollIntoView();
  };

  label?.addEventListener("change", () => turnTo(0));
  wrong?.addEventListener("change", () => turnTo(0));
  previous.addEventListener("click", () => turnTo(page - 1));
  next.addEventListener("click", () => turnTo(page + 1));
  form.addEventListener("submit", (event) => event.preventDefault());
  root.querySelector(".controls").hidden = false;
  show();
}
