// The rows of `Explanations.top_words`, counted here since they follow the filters. Only words that recur stay.
const topWords = (texts, method, count) => {
  const groups = new Map();
  for (const text of texts) {
    const strengths = text.strengths.find(([name]) => name === method)?.[1] ?? [];
    if (!groups.has(text.group)) groups.set(text.group, new Map());
    const totals = groups.get(text.group);
    strengths.forEach((strength, place) => {
      const word = text.words[place];
      if (!word || strength === null) return;
      if (!totals.has(word)) totals.set(word, { word, total: 0, occurrences: 0, texts: 0 });
      const own = totals.get(word);
      own.total += strength;
      own.occurrences += 1;
      own.texts += own.lastText !== text;
      own.lastText = text;
    });
  }
  return [...groups.keys()].sort().map((group) => {
    const rows = [...groups.get(group).values()].filter((own) => own.total > 0 && own.texts > 1);
    for (const own of rows) own.weight = own.total / (own.occurrences + {{ smoothing }});
    return [group, rows.sort((a, b) => b.weight - a.weight).slice(0, count)];
  });
};

const element = (tag, className, ...children) => {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
};

const showWords = (texts) => {
  const section = root.querySelector(".words");
  if (!section) return;
  const method = section.querySelector("select").selectedOptions[0];
  const groups = topWords(texts, method.value, 15);
  const buttonFor = (group, { word, texts, weight }, largest) => {
    const shade = ("signed" in method.dataset ? "p" : "u") + Math.ceil((6 * weight) / largest);
    const button = element("button", shade, element("bdi", "", word), " ", element("small", "", texts));
    Object.assign(button, { type: "button", ariaPressed: false, ariaLabel: `${word}, in ${texts} texts` });
    Object.assign(button.dataset, { group, word });
    return button;
  };
  const lineFor = ([group, rows]) => {
    const buttons = rows.map((row) => buttonFor(group, row, rows[0].weight));
    const heading = "byClass" in section.dataset ? [element("b", "", group)] : [];
    return element("div", "", ...heading, ...(rows.length ? buttons : ["None stands out: no word recurs."]));
  };
  section.querySelector(".groups").replaceChildren(...groups.map(lineFor));
  section.hidden = false;
};
