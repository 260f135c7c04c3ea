// How the skills are doing: calls and failures over time, and each skill's counts and latency.
import { json } from "./api.js";
import { addressOf, empty, errorBox, fill, h, redrawn, tabs } from "./dom.js";
import { clip, count, duration, moment } from "./format.js";
import { visible } from "./json.js";
import { getOverview } from "./requests.js";
import { poll } from "./timing.js";

const SPANS = { 1: "Last hour", 24: "Last day", 168: "Last week" };
const ROWS = 100;

export async function overviewView({ query, signal }) {
  const hours = query.get("hours") ?? "24";
  const problem = h("div");
  const content = h("div.stack");
  const draw = redrawn(content, figuresView);

  async function load() {
    const overview = await json(getOverview(hours), signal);
    fill(problem);
    draw(overview);
  }

  await poll(30_000, signal, load, (error) => fill(problem, errorBox(error))).loaded;
  const spans = Object.entries(SPANS).map(([length, label]) => [
    label,
    addressOf("overview", { hours: length }),
    length === hours,
  ]);
  return h("div.stack", h("h1", "Overview"), tabs("Span of time", spans), problem, content);
}

function figuresView({ periods, skills, is_cut }) {
  if (!skills.length) return empty("No calls in this time", "Choose a longer span, or make a call.");
  const total = (name) => periods.reduce((sum, period) => sum + period[name], 0);
  const key = (kind, text) => h("span.legend-entry", h(`span.swatch.${kind}`), text);
  const legend = h(
    "p.row",
    key("all", count(total("calls"), "call")),
    key("bad", `${total("failures").toLocaleString()} failed or unknown`),
  );
  return [
    is_cut &&
      h(
        "p.notice",
        `These are the latest ${count(total("calls"), "call")}, which go back to `,
        moment(periods[0].start),
        ".",
      ),
    h("div.card.stack", legend, chart(periods)),
    skillTable(skills.slice(0, ROWS), periods[0].start),
    skills.length > ROWS && h("p.muted", `These are the ${ROWS} busiest of ${count(skills.length, "skill")}.`),
  ];
}

/** A bar whose length is `whole` out of `most`, with `part` of it marked. */
function bar(kind, whole, part, most) {
  const element = h(`span.plot.${kind}`, h("span"));
  element.style.setProperty("--whole", whole / (most || 1));
  element.style.setProperty("--part", part / (whole || 1));
  element.hidden = !whole;
  return element;
}

function chart(periods) {
  const most = Math.max(...periods.map((period) => period.calls));
  function column({ start, calls, failures }, at) {
    const title = `From ${new Date(start).toLocaleString()}: ${count(calls, "call")}, ${failures} failed or unknown`;
    const href = addressOf("calls", { since: start, until: periods[at + 1]?.start });
    const attributes = { href, title, "aria-label": title, "data-key": `period ${at}` };
    return calls ? h("a", attributes, bar("counts", calls, failures, most)) : h("span");
  }
  return [
    h("div.chart", { "data-most": most.toLocaleString() }, periods.map(column)),
    h("p.row.facts", moment(periods[0].start), h("span.grow"), "now"),
  ];
}

function skillTable(skills, since) {
  const most = (name) => Math.max(...skills.map((skill) => skill[name]));
  const [mostCalls, slowest] = [most("calls"), most("p95_ms")];
  const time = (ms) => h("td", ms === null ? "–" : duration(ms));
  const row = ({ name, calls, failures, median_ms, p95_ms }) =>
    h(
      "tr",
      h(
        "th",
        { scope: "row" },
        h(
          "a",
          { href: addressOf("calls", { skill: name, since }), "data-key": name },
          h("code", visible(clip(name, 128))),
        ),
      ),
      h("td", calls.toLocaleString()),
      h(failures ? "td.bad" : "td.muted", failures.toLocaleString()),
      h("td.drawn", bar("counts", calls, failures, mostCalls)),
      time(median_ms),
      time(p95_ms),
      h("td.drawn", bar("times", p95_ms, median_ms, slowest)),
    );
  const head = ["Skill", "Calls", "Failures", "", "Median", "95% within", ""].map((label) =>
    label ? h("th", { scope: "col" }, label) : h("td.drawn"),
  );
  return h("div.card", h("table.figures", h("thead", h("tr", head)), h("tbody", skills.map(row))));
}
