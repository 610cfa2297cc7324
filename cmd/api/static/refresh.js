// Keeps a live page current, except while it is hidden or somebody is selecting, typing or confirming an action.
async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  const inUse = "details[open], form:focus-within";
  const busy = () => document.hidden || main.querySelector(inUse) || !getSelection().isCollapsed;
  if (!busy()) {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) }).catch(() => null);
    if (response?.redirected) return location.assign(response.url);
    const text = response?.ok && await response.text().catch(() => null);
    document.getElementById("stale").hidden = Boolean(text);
    if (text) {
      const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
      if (!busy() && !fresh.isEqualNode(main)) main.replaceWith(fresh);
    }
  }
  setTimeout(refresh, 2000);
}

setTimeout(refresh, 2000);
