// Search, filters, paging and the enlarged card. Their state is the URL fragment, so that it
// survives reload, Back and Forward.

const PAGE_SIZE = 48;
const WORD_CHARACTER = "[\\p{L}\\p{M}\\p{N}]";
const UNSPACED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;
const formatCount = (count) => count.toLocaleString("en");
const normalizeText = (text) => text.normalize("NFKC").toLowerCase().replaceAll("’", "'");
const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function updateState(changes, historyMethod = "pushState") {
  const entries = Object.entries({ ...readState(), ...changes }).filter(([, value]) => value);
  history[historyMethod]({ isEnlarged: Boolean(changes.card) }, "", `#${new URLSearchParams(entries)}`);
  renderGallery();
}

// Returns the cards in which every term of `query` occurs as a whole word, in any order.
function searchCards(query) {
  const terms = normalizeText(query).split(/[\s,]+/).filter(Boolean);
  const patterns = terms.map((term) => {
    const word = term.replace(/^\p{P}+|\p{P}+$/gu, "") || term;
    const escaped = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const wholeWord = `(?<!${WORD_CHARACTER})${escaped}(?!${WORD_CHARACTER})`;
    return new RegExp(UNSPACED_SCRIPT.test(word) ? escaped : wholeWord, "u");
  });
  return data.cards.filter((card) => patterns.every((pattern) => pattern.test(
    card.searchText ??= normalizeText([card.text, card.id, card.kind, data.images[card.image].name].join(" ")))));
}

function createThumbnail(card) {
  const figure = createCard(card, 0.042), drawing = figure.firstChild;
  const enlarge = () => updateState({ card: String(data.cards.indexOf(card) + 1) });
  for (const [name, value] of Object.entries({ tabindex: 0, role: "button", "aria-label": "Enlarge" })) {
    drawing.setAttribute(name, value);
  }
  drawing.onclick = enlarge;
  drawing.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    enlarge();
  };
  return figure;
}

function renderPage(query, filter, page) {
  const matches = searchCards(query), outcome = data.outcomes.indexOf(filter);
  const filterCards = (index) => index < 0 ? matches : matches.filter((card) => card.outcomes.includes(index));
  [...select("#filters").children].forEach((button, index) => {
    button.textContent = `${button.value || "all"} (${formatCount(filterCards(index - 1).length)})`;
    button.setAttribute("aria-pressed", index - 1 === outcome);
  });
  const cards = filterCards(outcome), pageCount = Math.ceil(cards.length / PAGE_SIZE);
  page = Math.max(1, Math.min(page, pageCount));
  const start = (page - 1) * PAGE_SIZE, end = Math.min(start + PAGE_SIZE, cards.length);
  select("#gallery").replaceChildren(...cards.slice(start, end).map(createThumbnail));
  for (const pager of document.querySelectorAll(".pager")) {
    const [previous, range, next] = pager.children;
    range.textContent = cards.length
      ? `${formatCount(start + 1)} to ${formatCount(end)} of ${formatCount(cards.length)}` : "No matches";
    for (const [button, targetPage] of [[previous, page - 1], [next, page + 1]]) {
      button.disabled = targetPage < 1 || targetPage > pageCount;
      button.onclick = () => {
        updateState({ page: targetPage });
        select("#filters").scrollIntoView();
      };
    }
  }
}

let renderedPageKey;
function renderGallery() {
  const { search = "", filter = "", page, card } = readState();
  if (select("#search").value !== search) select("#search").value = search;
  // Opening or closing the dialog keeps the cards, and with them the keyboard focus.
  const pageKey = JSON.stringify([search, filter, page]);
  if (pageKey !== renderedPageKey) renderPage(search, filter, parseInt(page) || 1);
  renderedPageKey = pageKey;
  const enlargedCard = data.cards[card - 1];
  select("#enlarged").replaceChildren(...(enlargedCard ? [createCard(enlargedCard, 0.018)] : []));
  if (enlargedCard) select("dialog").showModal();
  else select("dialog").close();
}

for (const filter of ["", ...data.outcomes]) {
  const button = select("#filters").appendChild(createHtml("button", { value: filter }));
  button.onclick = () => updateState({ filter, page: null });
}
select("#mask-toggle").hidden = !data.cards.some((card) => card.masks || card.targetMasks);
select("#search").oninput = ({ target }) => updateState({ search: target.value, page: null }, "replaceState");
select("dialog").onclick = ({ target }) => target.matches("dialog, #close") && select("dialog").close();
select("dialog").onclose = () => {
  if (select("dialog").open || !readState().card) return;
  if (history.state?.isEnlarged) history.back();
  else updateState({ card: null }, "replaceState");
};
addEventListener("popstate", renderGallery);
renderGallery();
