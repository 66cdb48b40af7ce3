const [view, status, failure] = [".view", ".status", "[role=alert]"].map((own) => root.querySelector(own));
const methodList = toolbar.querySelector(".chosen");
const servedMethods = JSON.parse(methodList.dataset.methods);
// A model that writes takes seconds, so it waits for a pause in the typing.
const pause = documents ? 600 : 0;
const earlier = []; // the bodies that Undo goes back to
let [pinned, drawn, prepared] = [null, null, String(servedMethods)];
let [wanted, isBusy, timer] = [null, false, 0];

const send = async (path, content) => {
  const options = content && { method: "POST", body: JSON.stringify(content) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer. Start it again.");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
};

const report = (error) => Object.assign(failure, { textContent: error?.message, hidden: !error });

const addMethod = (name) => {
  if (!all("input", methodList).some((own) => own.value === name)) {
    const label = methodList.appendChild(copyOf("method"));
    label.firstChild.value = label.lastChild.textContent = name;
  }
  all("input", methodList).find((own) => own.value === name).checked = true;
};

const draw = (html) => {
  const focused = all(".text", view).indexOf(document.activeElement);
  const picked = all("article", view).map((own) => all(".outputs:first-child", own)[0]?.querySelector("[aria-pressed=true]"));
  const opened = all("details", view).map((own) => own.open);
  const numbers = picked.map((own) => (own ? [...own.parentElement.children].indexOf(own) : 0));
  view.innerHTML = html;
  all("details", view).forEach((own, place) => (own.open = opened[place] ?? false));
  all("article", view).forEach((own, place) => pickOutput(own, numbers[place] ?? 0));
  all(".text", view)[focused]?.focus();
  scrollToAnswers();
};

const fetchView = async (asked, isRepeated) => {
  if (String(asked.body.methods) !== prepared) {
    status.textContent = "Compiling these methods…";
    await send("editor/prepare", asked.body.methods).catch((error) => {
      for (const box of all("input", methodList)) box.checked &&= prepared.split(",").includes(box.value) || servedMethods.includes(box.value);
      throw error;
    });
    prepared = String(asked.body.methods);
  }
  status.textContent = "";
  const slow = setTimeout(() => (status.textContent = "The model is at work, or compiling…"), 700);
  const answer = await (await send("editor/view", asked).finally(() => clearTimeout(slow))).json();
  if (asked.remove && !isRepeated && !wanted) {
    const { methods, ...shorter } = answer.body;
    earlier.push(body);
    fillFields(shorter);
  }
  drawn = asked;
  draw(answer.html);
};

// One request is out at a time, and of the edits that come meanwhile only the last is sent.
const work = async () => {
  isBusy = true;
  while (wanted) {
    const { asked, isRepeated } = wanted;
    wanted = null;
    await fetchView(asked, isRepeated).then(() => report(null), report);
    status.textContent = "";
    // After a failed removal the view still shows what the fields hold.
    if (!wanted && (failure.hidden || asked.remove)) delete view.dataset.stale;
    toolbar.elements.undo.disabled = !earlier.length;
    sessionStorage.setItem("jaxplain", JSON.stringify({ example: root.dataset.example, body, pinned, shown: asked.shown }));
  }
  isBusy = false;
};

// With `again`, the last removal is drawn anew, so that another method can say what it foretold.
const update = (remove = null, delay = 0, again = false) => {
  const shown = all(":checked", methodList).map((own) => own.value);
  const methods = [...new Set([...servedMethods, ...shown])];
  const isRepeated = again && drawn?.remove && !("stale" in view.dataset);
  const asked = isRepeated ? { ...drawn, body: { ...drawn.body, methods }, shown } : { body: { ...withoutEmptyDocuments(body), methods }, shown, pinned, remove };
  wanted = { asked: structuredClone(asked), isRepeated };
  view.dataset.stale = "";
  clearTimeout(timer);
  timer = setTimeout(() => isBusy || work(), delay);
};

const open = (given) => {
  fillFields(given);
  update();
};

const remove = (unit) => {
  const text = unit?.closest(".view:not([data-stale]) article:last-child :is(.word, .source)");
  if (text && text.dataset.sequence !== "2") update([text.dataset.unit, +unit.dataset.n]);
};

const pin = (given) => {
  pinned = given && structuredClone(withoutEmptyDocuments(given));
  Object.assign(toolbar.elements.pin, { ariaPressed: Boolean(pinned), textContent: pinned ? "Unpin" : "Pin" });
};

const save = async () => {
  status.textContent ||= "Saving…";
  const page = await (await send("editor/save", drawn)).blob();
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(page), download: "explanation.html" }).click();
  status.textContent = "";
};

const buttons = {
  add: () => (fillFields(withDocument(body)), all("textarea", documents).at(-1).focus()),
  drop: (button) => (open(withoutDocument(body, +button.dataset.number)), fields.elements.add.focus()),
  undo: () => open(earlier.pop()),
  pin: () => (pin(pinned ? null : body), update()),
  save: () => drawn && save().catch(report),
};

root.addEventListener("click", ({ target }) => {
  if (target.matches("form button")) buttons[target.name](target);
  else remove(target.closest("[data-n]"));
});

view.addEventListener("keydown", ({ key, target }) => {
  if (["Enter", "Delete"].includes(key)) remove(target.querySelector("[data-current][data-n]"));
});

// Undo then goes back to before the typing, and not past it to before a removal.
let untyped = null;
fields.addEventListener("beforeinput", () => {
  if (untyped !== body) earlier.push(structuredClone((untyped = body)));
});
fields.addEventListener("focusout", () => (untyped = null));

root.addEventListener("input", ({ target }) => {
  if (["unit", "more"].includes(target.name)) return;
  if (target.name === "method") target.checked ||= !methodList.querySelector(":checked");
  else if (target.name) readField(target);
  update(null, target.matches("select, [type=checkbox]") ? 0 : pause, target.name === "method");
});

// The arrow keys go through a closed list one entry at a time, and each would be compiled.
const takeMethod = () => {
  const { more } = toolbar.elements;
  if (more.value) (addMethod(more.value), update(null, 0, true));
  more.value = "";
};
let isStepping = false;
toolbar.elements.more.addEventListener("keydown", ({ key }) => (isStepping = key !== "Enter") || takeMethod());
toolbar.elements.more.addEventListener("pointerdown", () => (isStepping = false));
toolbar.elements.more.addEventListener("change", () => isStepping || takeMethod());
root.addEventListener("submit", (event) => event.preventDefault());

// The text is kept in the tab and not in the address, where the browser's history would hold it.
const kept = JSON.parse(sessionStorage.getItem("jaxplain") ?? "{}");
const row = new URLSearchParams(location.hash.slice(1)).get("row");
servedMethods.forEach(addMethod);
if (kept.example === root.dataset.example) {
  pin(kept.pinned);
  kept.shown.forEach(addMethod);
}
if (document.referrer === new URL("./", location).href) {
  // Back keeps what was chosen there.
  root.querySelector(".back")?.addEventListener("click", (event) => (event.preventDefault(), history.back()));
}
if (row) {
  history.replaceState(null, "", location.pathname);
  send(`rows/${+row}`).then((response) => response.json()).then(open, report);
} else {
  open(kept.example === root.dataset.example ? kept.body : JSON.parse(root.dataset.example));
}
