// Keeps a live page current, except while it is hidden or somebody is selecting text or confirming an action.
async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  const busy = () => document.hidden || main.querySelector("details[open]") || !getSelection().isCollapsed;
  if (!busy()) {
    const response = await fetch(location.href).catch(() => null);
    if (response?.redirected) return location.assign(response.url);
    document.getElementById("stale").hidden = Boolean(response?.ok);
    if (response?.ok) {
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
      if (!busy() && !fresh.isEqualNode(main)) main.replaceWith(fresh);
    }
  }
  setTimeout(refresh, 2000);
}

setTimeout(refresh, 2000);
