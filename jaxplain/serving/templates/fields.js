// From the fields to the body of a request, and back.
const fields = root.querySelector(".fields");
const toolbar = root.querySelector(".toolbar");
const [messages, documents] = [".messages", ".documents"].map((own) => fields.querySelector(own));
const copyOf = (name) => root.querySelector(`template.${name}`).content.firstElementChild.cloneNode(true);

// A field changes only its own part of the body, so whatever else came with a row of the file stays.
let body = {};

const contentOf = ({ content }) => (Array.isArray(content) ? content.map((part) => part.text).join("\n") : (content ?? ""));

const messageField = (message, number) => {
  const field = copyOf("message");
  field.firstChild.textContent = message.role;
  field.lastChild.value = contentOf(message);
  field.lastChild.addEventListener("input", ({ target }) => (body.messages[number].content = target.value));
  return field;
};

const documentField = (own, number) => {
  const field = copyOf("document");
  for (const input of all("[data-field]", field)) {
    const name = input.dataset.field;
    input.value = own[name] ?? "";
    input.addEventListener("input", () => (body.documents[number][name] = input.value || (name === "text" ? "" : null)));
  }
  field.querySelector("button").dataset.number = number;
  return field;
};

const showTargets = () => {
  const select = toolbar.elements.target;
  if (!select?.dataset.classes) return;
  const names = body.candidates ?? JSON.parse(select.dataset.classes);
  select.replaceChildren(new Option("the prediction", ""), ...names.map((name) => new Option(name, name)));
  if (!names.includes(body.target)) delete body.target;
  select.value = body.target ?? "";
};

const fillFields = (given) => {
  body = structuredClone(given);
  body.documents &&= body.documents.map((own) => (typeof own === "string" ? { text: own } : own));
  for (const input of all(":is(input, textarea)[name]", fields)) {
    input.value = input.name === "candidates" ? (body.candidates ?? []).join("\n") : (body[input.name] ?? "");
    if (input.value && input.closest("details")) input.closest("details").open = true;
  }
  fields.elements.text.parentElement.hidden = Boolean(body.messages);
  messages.replaceChildren(...(body.messages ?? []).map(messageField));
  documents?.replaceChildren(...(body.documents ?? []).map(documentField));
  fields.querySelector(".pair")?.toggleAttribute("hidden", Boolean(body.documents));
  if (toolbar.elements.target) toolbar.elements.target.value = body.target ?? "";
  showTargets();
};

const readField = ({ name, value }) => {
  const lines = value.split("\n").map((own) => own.trim()).filter(Boolean);
  if (name === "text") body.text = value;
  else if (!lines.length) delete body[name];
  else body[name] = { candidates: lines, max_new_tokens: +value }[name] ?? value;
  if (name === "candidates") showTargets();
};

const withDocument = ({ pair, documents = pair ? [{ text: pair }] : [], ...others }) => ({
  ...others,
  documents: [...documents, { text: "" }],
});

const withoutDocument = ({ documents, ...others }, number) =>
  documents.length > 1 ? { ...others, documents: documents.toSpliced(number, 1) } : others;

// One that was added and never filled would still change the prompt.
const withoutEmptyDocuments = ({ documents, ...others }) => {
  const filled = documents?.filter((own) => own.text || own.title);
  return documents?.length && !filled.length ? others : { ...others, documents: filled };
};
