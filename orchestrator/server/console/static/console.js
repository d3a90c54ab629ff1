// Keeps pages current, and makes the few requests that change something. All markup comes from the server.
"use strict";

const root = document.documentElement;
const sources = new WeakMap(); // each live element's markup as the server sent it
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function tell(text) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.hidden = !text;
}

// An unchanged element stays as it is, with what is typed, ticked, selected or unfolded in it.
function merge(region, fresh) {
  const before = [...region.children];
  const wanted = [...fresh.children].map((child, index) => {
    const old = child.id ? before.find((other) => other.id === child.id) : before[index];
    if (old && sources.get(old) === child.outerHTML) return old;
    sources.set(child, child.outerHTML);
    if (old?.open) child.open = true;
    if (child.id && old?.querySelector("input:checked")) child.querySelector("input").checked = true;
    return child;
  });
  const asks = region.id === "asks" && wanted.some((child, index) => child !== before[index]);
  for (const old of before) if (!wanted.includes(old)) old.remove();
  wanted.forEach((child, index) => region.children[index] === child || region.insertBefore(child, region.children[index]));
  if (asks) holdOff(region);
}

// A click that was meant for one call must not approve another that has just moved into its place.
async function holdOff(region) {
  const buttons = region.querySelectorAll("[data-answer=approve]");
  for (const button of buttons) button.disabled = true;
  await sleep(700);
  for (const button of buttons) button.disabled = false;
}

async function keepCurrent() {
  let { refresh, after } = document.body.dataset;
  let isLost = false;
  while (refresh) {
    await sleep(isLost ? 2000 : refresh);
    if (document.hidden) continue;
    const url = new URL(location);
    if (after) url.searchParams.set("after", after);
    const reply = await fetch(url).catch(() => null);
    if (reply && [401, 403, 404].includes(reply.status)) return location.reload();
    const text = reply?.ok && (await reply.text().catch(() => ""));
    if (!text || isLost) tell(text ? "" : "The server does not answer, so this page may be out of date.");
    if ((isLost = !text)) continue;
    const page = new DOMParser().parseFromString(text, "text/html");
    for (const region of document.querySelectorAll("[data-live]")) merge(region, page.getElementById(region.id));
    ({ refresh, after } = page.body.dataset);
  }
}

async function post(button, path, body) {
  button.disabled = true;
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  try {
    const reply = await fetch(path, request);
    tell(reply.ok ? "" : (await reply.json()).error);
    button.disabled = reply.ok;
  } catch {
    tell("The server does not answer.");
    button.disabled = false;
  }
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.id === "theme") {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  } else if (button?.dataset.answer) {
    const { dataset, comment, standing } = button.form;
    const approved = button.dataset.answer === "approve";
    post(button, dataset.post, { approved, comment: comment.value, scope: standing.checked ? "run" : "once" });
  } else if (button?.dataset.post && confirm(button.dataset.confirm)) {
    post(button, button.dataset.post);
  }
});

document.addEventListener("submit", (event) => event.target.dataset.post && event.preventDefault());

document.addEventListener("change", ({ target }) => {
  if (target.name === "run") document.getElementById("compare").disabled = new FormData(target.form).getAll("run").length !== 2;
});

document.addEventListener("DOMContentLoaded", () => {
  for (const child of document.querySelectorAll("[data-live] > *")) sources.set(child, child.outerHTML);
  // A token in the fragment reaches no server's log, and is taken out of the history at once.
  const login = document.getElementById("login");
  if (login && location.hash.startsWith("#token=")) {
    login.token.value = decodeURIComponent(location.hash.slice("#token=".length));
    history.replaceState(null, "", location.pathname);
    login.submit();
  }
  keepCurrent();
});
