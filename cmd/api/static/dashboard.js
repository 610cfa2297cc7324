// Keeps a live page current, except while it is hidden or somebody is selecting, typing or confirming an action.
async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  const inUse = "details[open], form:focus-within";
  const isTypedIn = () => [...main.querySelectorAll("input")].some((input) => input.value !== input.defaultValue);
  const busy = () => document.hidden || main.querySelector(inUse) || isTypedIn() || !getSelection().isCollapsed;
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

// A second click is not sent at all. If it is, the node still acts only once.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (Date.now() - Number(form.dataset.sentAt ?? 0) < 1000) event.preventDefault();
  else form.dataset.sentAt = Date.now();
});

// The list's buttons are for the ticked files as soon as any is ticked.
document.addEventListener("change", (event) => {
  if (event.target.type !== "checkbox") return;
  const boxes = [...document.querySelectorAll("input[name=file]")];
  if (event.target.id === "tick-all") boxes.forEach((box) => { box.checked = event.target.checked; });
  document.querySelector("select[name=scope]").value = boxes.some((box) => box.checked) ? "ticked" : "found";
});
