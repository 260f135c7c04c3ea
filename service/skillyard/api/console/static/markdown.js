// Markdown. The service reads it into a tree, from which only these elements are made.
import { json } from "./api.js";
import { fill, h } from "./dom.js";
import { readMarkdown } from "./requests.js";

const CHARACTERS_AT_ONCE = 100_000;
const TEXTS_AT_ONCE = 1000;
const HAS_MARKUP = /[*_`#[|>~]|^\s*([-+]|\d+[.)])\s|^[=-]{2}/m;
const AS_THEY_ARE = "p br hr em strong s code pre blockquote ul ol li table thead tbody tr th td".split(" ");
// A text's headings rank below the page's.
const TAGS = new Map([
  ...AS_THEY_ARE.map((tag) => [tag, tag]),
  ["h1", "h4"],
  ["h2", "h5"],
  ...[3, 4, 5, 6].map((rank) => [`h${rank}`, "h6"]),
]);
const queue = [];

/** It shows the text as it is until the tree comes, and for good if the text is too long or the request fails. */
export function markdownView(text) {
  const element = h("div.prose", text);
  if (HAS_MARKUP.test(text) && text.length <= CHARACTERS_AT_ONCE && queue.push({ text, element }) === 1)
    queueMicrotask(render);
  return element;
}

function render() {
  while (queue.length) {
    let characters = 0;
    const tooMany = queue.findIndex(
      ({ text }, at) => (characters += text.length) > CHARACTERS_AT_ONCE || at === TEXTS_AT_ONCE,
    );
    const batch = queue.splice(0, tooMany < 0 ? queue.length : tooMany);
    // A text that the service would not read comes back whole, and keeps its line breaks.
    const show = ({ children }, at) =>
      children[0]?.tag && (fill(batch[at].element, children.map(nodeOf)).className = "markdown");
    json(readMarkdown(batch.map(({ text }) => text))).then(({ trees }) => trees.forEach(show), console.warn);
  }
}

function nodeOf(node) {
  if (typeof node === "string") return node;
  const { tag, href, start, children } = node;
  const isLink = /^(https?|mailto):/i.test(href);
  const attributes = isLink ? { href, title: href, target: "_blank", rel: "noopener noreferrer" } : { start };
  return h(isLink ? "a" : (TAGS.get(tag) ?? "span"), attributes, children.map(nodeOf));
}
