// The catalogue: search it, and see what failed to load.
import { json } from "./api.js";
import { addressOf, button, empty, errorBox, fill, h, redrawn, reveal } from "./dom.js";
import { clip } from "./format.js";
import { filterForm } from "./list.js";
import { problemList } from "./problems.js";
import { listSkills } from "./requests.js";
import { traits } from "./skill.js";
import { poll } from "./timing.js";

const ROWS = 100;
const MATCHES = 25;

export async function skillsView({ query, signal }) {
  const search = h("input", {
    type: "search",
    name: "q",
    "aria-label": "Search skills",
    placeholder: "Search skills and folders by what they do",
  });
  const problems = problemList();
  const problem = h("div");
  const drawSkills = redrawn(h("div.list"), (skills) => skills.map((skill) => entry("skills", skill, traits(skill))));
  const drawFolders = redrawn(h("div.list"), (folders) => folders.map((folder) => entry("folders", folder)));
  const headings = [h("h2", "Skill folders"), h("h2", "Skills")];
  const results = h("div.stack");
  const more = button("Show more", showMore);
  const onError = (error) => fill(problem, errorBox(error));
  const limit = () => Number(query.get("limit")) || (query.get("q") ? MATCHES : ROWS);

  async function showMore() {
    const links = () => [...results.querySelectorAll(".list > a")];
    const known = new Set(links().map((link) => link.href));
    query.set("limit", limit() * 4);
    history.replaceState(history.state, "", addressOf("skills", query));
    await load().catch(onError);
    const first = links().find((link) => !known.has(link.href));
    if (first && results.contains(document.activeElement)) reveal(first);
  }

  async function load() {
    const [asked, q, most] = [String(query), query.get("q"), limit()];
    const { skills, folders, problems: found } = await json(listSkills({ q, limit: most + 1 }), signal);
    if (asked !== String(query)) return;
    fill(problem);
    problems.draw(found);
    const folderPart = folders.length > 0 && [headings[0], drawFolders(folders.slice(0, most))];
    const skillPart = skills.length > 0 && [q && folderPart && headings[1], drawSkills(skills.slice(0, most))];
    // A search finds few folders, which a screen of skills would hide.
    const parts = q ? [folderPart, skillPart] : [skillPart, folderPart];
    fill(results, folderPart || skillPart ? parts : nothing(q), Math.max(skills.length, folders.length) > most && more);
  }

  const { loaded, reload } = poll(3000, signal, load, onError);
  await loaded;
  return h("div.stack", h("h1", "Skills"), filterForm(query, search, reload), problem, problems.element, results);
}

function entry(section, { name, description }, badges) {
  const row = h(
    "div.skill-row",
    h("code", name),
    h("span.muted.one-line", clip(description, 300)),
    h("span.row", badges),
  );
  return h("a", { href: `#/${section}/${encodeURIComponent(name)}` }, row);
}

function nothing(words) {
  if (words) return empty("No skill matches", "Try other words for what it should do.");
  return empty(
    "No skills yet",
    "Put a Python file with a @skill function in the skills folder, or check what your key allows.",
  );
}
