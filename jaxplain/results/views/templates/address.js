// All that the reader has chosen. A whole page keeps it in its address, which in a notebook belongs to the notebook.
const hasAddress = "whole" in root.dataset;
let chosen = new URLSearchParams(hasAddress ? location.hash.slice(1) : "");

// Back undoes a choice, but not each letter of a search.
const remember = (changes, isSlight = false) => {
  for (const [name, value] of Object.entries(changes)) value ? chosen.set(name, value) : chosen.delete(name);
  if (hasAddress) history[isSlight ? "replaceState" : "pushState"](null, "", `#${chosen}`);
};

const followAddress = (show) => {
  if (!hasAddress) return;
  addEventListener("popstate", () => {
    chosen = new URLSearchParams(location.hash.slice(1));
    show();
  });
};
