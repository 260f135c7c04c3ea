// Waiting and repeating, for as long as a view's signal lasts.

const SLOWEST_MS = 60_000;
const GAP_MS = 250;
let lastUsed = Date.now();
let fastest = 0;

for (const type of ["pointermove", "pointerdown", "keydown", "wheel", "focus", "visibilitychange"]) {
  addEventListener(type, () => (lastUsed = Date.now()), { passive: true });
}
// What is left of a key's rate is for the person, so each refusal slows all that repeats.
addEventListener("ratelimited", () => (fastest = Math.min(fastest * 2 || SLOWEST_MS / 4, SLOWEST_MS)));
addEventListener("signedout", () => (fastest = 0));

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Lasts `ms`, or as long as the page has been left alone, up to a minute. A hidden tab rests until it is shown. */
export async function rest(ms, signal, isWanted) {
  const began = Date.now();
  const isDue = () =>
    !document.hidden && Date.now() - began >= Math.max(ms, fastest, Math.min(began - lastUsed, SLOWEST_MS));
  do await pause(GAP_MS);
  while (!signal.aborted && !isWanted() && !isDue());
}

/** Load now, and again after each rest. `reload` cuts the rest short, and `loaded` resolves after the first load. */
export function poll(ms, signal, load, onError) {
  let isWanted = false;
  const once = () => load().catch((error) => signal.aborted || onError(error));
  const loaded = once();
  (async () => {
    await loaded;
    while (true) {
      await rest(ms, signal, () => isWanted);
      if (signal.aborted) return;
      isWanted = false;
      await once();
    }
  })();
  return { loaded, reload: () => (isWanted = true) };
}
