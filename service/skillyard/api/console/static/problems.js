// What failed to load, or loaded with a warning.
import { badge, fill, h, redrawn } from "./dom.js";
import { count } from "./format.js";

const problemRow = ({ severity, source, line, message }) =>
  h("div.problem", badge(severity), h("code", source, line != null && `:${line}`), h("p.prose", message));

/** All of them, in a box that stays open or shut as they change. */
export function problemList() {
  const element = h("details.folded.notice", { hidden: true });
  const summary = h("summary");
  const drawRows = redrawn(h("div"), (problems) => problems.map(problemRow));
  function draw(problems) {
    if (element.hidden) element.open = problems.length <= 3;
    element.hidden = !problems.length;
    summary.textContent = `${count(problems.length, "problem")} while loading`;
    fill(element, summary, drawRows(problems));
  }
  return { element, draw };
}

/** Those of one skill or folder. While its file has an error, the service goes on with the last version that loaded. */
export function staleWarning() {
  const element = h("div", { role: "status" });
  const draw = redrawn(element, (problems) => {
    const isBroken = problems.some(({ severity }) => severity === "error");
    const title = isBroken
      ? "Its file has an error, so what runs may not be what was last saved."
      : "It loaded with warnings.";
    return problems.length > 0 && h("div.notice", h("strong", title), problems.map(problemRow));
  });
  return { element, draw };
}
