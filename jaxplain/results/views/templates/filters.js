const perPage = {{ per_page }};
const list = root.querySelector(".cards");
const form = root.querySelector(".toolbar");
const controls = all(".toolbar :is(input, select), .words select");
const texts = [...list.children].map((card) => ({ html: card.innerHTML, ...JSON.parse(card.dataset.facts) }));
const ascending = (key) => (a, b) => (key(a) ?? Infinity) - (key(b) ?? Infinity) || 0;
const orders = new Map([
  ["highest", ascending((text) => text.probability && -text.probability)],
  ["lowest", ascending((text) => text.probability)],
  ["leastSupported", ascending((text) => text.support)],
  ["shortest", ascending((text) => text.text.length)],
  ["longest", ascending((text) => -text.text.length)],
]);

const query = () => (chosen.get("search") ?? "").trim().toLowerCase();
const allows = (name, test) => !chosen.has(name) || test(chosen.get(name));
const passes = (text) =>
  allows("label", (label) => text.label === label) &&
  allows("type", (type) => text.types.includes(type)) &&
  allows("wrong", () => text.wrong) &&
  allows("gold", (gold) => text.gold === gold && text.label === chosen.get("predicted")) &&
  allows("search", () => text.text.toLowerCase().includes(query()));
const holdsWord = (text) => allows("word", (word) => text.group === chosen.get("group") && text.words.includes(word));

const markSearch = (passage) => {
  const content = passage.textContent;
  const pattern = new RegExp(query().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const matches = [...content.matchAll(pattern)].map((own) => [own.index, own.index + own[0].length]);
  const [walker, nodes] = [document.createTreeWalker(passage, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  let end = content.length;
  for (const node of nodes.reverse()) {
    const start = end - node.length;
    for (const [first, last] of matches.filter(([first, last]) => first < end && last > start).reverse()) {
      const range = new Range();
      range.setStart(node, Math.max(first - start, 0));
      range.setEnd(node, Math.min(last, end) - start);
      range.surroundContents(document.createElement("mark"));
    }
    end = start;
  }
};

const showCard = (article, text) => {
  if (chosen.has(`output${article.dataset.row}`)) pickOutput(article, +chosen.get(`output${article.dataset.row}`));
  for (const button of all("[data-type]", article)) button.hidden = !allows("type", (own) => own === button.dataset.type);
  for (const unit of chosen.has("word") ? all(".word [data-n]", article) : []) {
    unit.toggleAttribute("data-chosen", text.words[unit.dataset.n] === chosen.get("word"));
  }
  if (query()) all(".text", article).forEach(markSearch);
};

const showControls = () => {
  for (const control of controls) {
    const value = chosen.get(control.name);
    if (control.type === "radio") control.checked = control.value === (value ?? "word");
    else if (control.type === "checkbox") control.checked = Boolean(value);
    else control.value = value ?? control.options?.[0].value ?? "";
  }
  for (const cell of all(".cell")) {
    cell.ariaPressed = cell.dataset.gold === chosen.get("gold") && cell.dataset.label === chosen.get("predicted");
  }
  const cell = chosen.has("gold") && `gold ${chosen.get("gold")}, predicted ${chosen.get("predicted")}`;
  const names = [cell, chosen.has("word") && `“${chosen.get("word")}”`].filter(Boolean);
  Object.assign(form.elements.clear ?? {}, { textContent: `Clear: ${names.join("; ")}`, hidden: !names.length });
};

const pageNumber = () => Math.max(Math.floor(+chosen.get("page")) || 1, 1);

const showPage = (matches) => {
  const first = Math.min(pageNumber() - 1, Math.max(Math.ceil(matches.length / perPage) - 1, 0)) * perPage;
  const shown = matches.slice(first, first + perPage);
  list.innerHTML = shown.map((text) => text.html).join("");
  shown.forEach((text, place) => showCard(list.children[place], text));
  for (const [previous, status, next] of all(".pages").map((pager) => pager.children)) {
    status.value = shown.length ? `${first + 1}–${first + shown.length} of ${matches.length}` : "No text matches";
    previous.disabled = first === 0;
    next.disabled = first + perPage >= matches.length;
    previous.hidden = next.hidden = texts.length <= perPage;
  }
  scrollToAnswers();
};

let counted = null; // the choices under which the word table was made, since it is slow over many texts
const show = () => {
  showControls();
  const filtered = texts.filter(passes);
  const choices = JSON.stringify(["label", "type", "wrong", "gold", "predicted", "search", "by"].map((own) => chosen.get(own)));
  if (choices !== counted) showWords(filtered);
  counted = choices;
  for (const button of all("[data-word]")) {
    button.ariaPressed = button.dataset.word === chosen.get("word") && button.dataset.group === chosen.get("group");
  }
  showPage(filtered.filter(holdsWord).sort(orders.get(chosen.get("order")) ?? (() => 0)));
};

const choose = (changes, isSlight) => {
  remember({ page: null, ...changes }, isSlight);
  show();
  if (list.getBoundingClientRect().top < Math.max(form.getBoundingClientRect().bottom, 0)) list.scrollIntoView();
};

root.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const { gold, label, group, word } = button?.ariaPressed === "false" ? button.dataset : {};
  if (button?.matches(".cell")) {
    choose({ gold, predicted: label });
  } else if (button?.matches("[data-word]")) {
    choose({ group, word });
    if (list.getBoundingClientRect().top > innerHeight - 120) form.scrollIntoView({ block: "center" });
  } else if (button?.name === "clear") {
    choose({ gold: null, predicted: null, group: null, word: null });
    form.elements.search.focus({ preventScroll: true });
  } else if (button?.matches(".pages *")) {
    choose({ page: pageNumber() + (button.name === "next" ? 1 : -1) });
    if (button.disabled || button.matches(".foot *")) list.querySelector(".text[tabindex]")?.focus({ preventScroll: true });
  }
});

root.addEventListener("input", ({ target }) => {
  const value = target.type === "checkbox" ? target.checked : target.value;
  if (target.name === "unit") remember({ unit: value }, true);
  else choose({ [target.name]: value }, target.name === "search" && chosen.has("search"));
});

root.addEventListener("picked", ({ detail }) => remember({ [`output${detail.article.dataset.row}`]: detail.number }, true));
form.addEventListener("submit", (event) => event.preventDefault());
for (const part of all(".controls, .foot")) part.hidden = false;
followAddress(show);
show();
