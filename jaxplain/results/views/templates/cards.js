// What a card does. It listens on the whole view, since the cards come and go.
const all = (selector, within = root) => [...within.querySelectorAll(selector)];
const unitsOf = (within) => all(".text [data-n]", within);

const scrollWithinText = (unit) => {
  const text = unit.closest(".text");
  text.scrollTop = unit.offsetTop - Math.max(text.clientHeight - unit.offsetHeight, 0) / 2;
};

const scrollToAnswers = () => {
  for (const text of all(".text:has(.answer)")) scrollWithinText(text.querySelector(".answer"));
};

const mark = (units, numbers) => {
  for (const unit of units) unit.toggleAttribute("data-marked", numbers.includes(unit.dataset.n));
  const first = units.find((unit) => "marked" in unit.dataset);
  if (first) scrollWithinText(first);
};

const press = (buttons, chosen) => {
  for (const button of buttons) button.ariaPressed = button === chosen;
};

// In every method's map, so that they stay comparable.
const pickOutput = (article, number) => {
  for (const lit of all(".lit:has(.outputs)", article)) {
    const buttons = all(".outputs button", lit);
    const { shades, scores, marked } = (buttons[number] ?? buttons[0]).dataset;
    const [units, classes, titles] = [unitsOf(lit), shades.split(" "), scores.split(" ")];
    units.forEach((unit, place) => Object.assign(unit, { className: classes[place], title: titles[place] }));
    press(buttons, buttons[number] ?? buttons[0]);
    all(".quotes > div", lit).forEach((quotes, place) => (quotes.hidden = place !== number));
    mark(units, [...marked.split(" "), lit.querySelector(".quotes > :not([hidden]) button")?.dataset.source]);
  }
  for (const reading of all(".reading", article)) reading.value = "";
};

const read = (unit) => {
  for (const other of all("[data-current]")) delete other.dataset.current;
  unit.dataset.current = "";
  unit.closest(".methods > div").querySelector(".reading").value = `\u2068${unit.textContent}\u2069: ${unit.title}`;
  unit.scrollIntoView({ block: "nearest" });
};

root.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches(".outputs *")) {
    const [article, number] = [button.closest("article"), [...button.parentElement.children].indexOf(button)];
    pickOutput(article, number);
    root.dispatchEvent(new CustomEvent("picked", { detail: { article, number } }));
  } else if (button?.matches(".quotes *")) {
    const lit = button.closest(".lit");
    mark(unitsOf(lit), [button.dataset.source]);
    lit.querySelector(".text [data-marked]").scrollIntoView({ block: "nearest" });
  } else if (button?.matches(".pairs *")) {
    press(button.parentElement.children, button);
    mark(all(".word [data-n]", button.closest(".methods > div")), button.dataset.marked.split(" "));
  } else if (target.closest(".text [title]")) {
    read(target.closest(".text [title]"));
  }
});

root.addEventListener("keydown", (event) => {
  if (!event.target.matches(".text") || event.altKey || event.ctrlKey || event.metaKey) return;
  const units = all("[title]", event.target);
  const place = units.findIndex((unit) => "current" in unit.dataset);
  const next = { ArrowRight: place + 1, ArrowLeft: Math.max(place - 1, 0), Home: 0, End: units.length - 1 }[event.key];
  if (!units[next]) return;
  event.preventDefault();
  read(units[next]);
});

root.addEventListener("change", scrollToAnswers);

// Or a toolbar that sticks to the top would cover whatever takes the focus.
new ResizeObserver(([{ target }]) => root.style.setProperty("--toolbar", `${target.offsetHeight}px`)).observe(
  root.querySelector(".toolbar"),
);
