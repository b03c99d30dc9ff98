// Conveniences for pages that also work without them. All markup comes from the gateway.
"use strict";

document.addEventListener("click", async (event) => {
  const control = event.target.closest("button, a");
  if (!control) return;
  // The second half of a double click may land on the next page, where another button has taken this place.
  if (event.detail > 1 || (control.form && isLeaving())) {
    event.preventDefault();
  } else if ("confirm" in control.dataset) {
    if (!confirm(control.dataset.confirm)) event.preventDefault();
  } else if ("copy" in control.dataset) {
    await navigator.clipboard.writeText(control.previousElementSibling.textContent);
    control.textContent = "Copied";
    setTimeout(() => (control.textContent = "Copy"), 1500);
  }
});

// The gateway takes each form only once. But pressing again would make the browser drop the first reply,
// which for a tool's result is the only one. The pause ends by itself, since the user may stop the browser.
const PAUSE_AFTER_SENDING = 5000;
let sentAt = -Infinity;
const isLeaving = () => performance.now() - sentAt < PAUSE_AFTER_SENDING;

document.addEventListener("submit", (event) => {
  if (event.target.method === "post") sentAt = performance.now();
});

// A page that the Back button has brought out of the browser's memory has forms that are spent.
addEventListener("pageshow", (event) => event.persisted && location.reload());

// What tells a node from its siblings. A form that does something else is another form, so that neither the
// focus nor what has been typed passes to it.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const targets = node.matches("form") ? node.querySelectorAll("[type=hidden]:not([name=once]), button[value]") : [];
  const names = ["data-key", "class", "action", "href", "name"].map((name) => node.getAttribute(name));
  return JSON.stringify([node.nodeName, names, [...targets].map((field) => field.value)]);
}

// These are the user's or this script's to change.
const KEPT_ATTRIBUTES = ["open", "disabled"];

// Makes `node` like `fresh` in place, which keeps the focus, the selection and what has been typed.
function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  // A form keeps its random field, or sending it twice would count as two forms.
  if (node.matches("[name=once], [data-copy]")) return;
  // The device has not answered in time, which is no reason to take its fields away.
  if (fresh.querySelector(":scope > [data-unknown]")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (KEPT_ATTRIBUTES.includes(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  updateChildren(node, fresh);
}

function updateChildren(parent, fresh) {
  const unmatched = new Map();
  for (const child of parent.childNodes) {
    const key = identity(child);
    if (!unmatched.has(key)) unmatched.set(key, []);
    unmatched.get(key).push(child);
  }
  const children = [...fresh.childNodes].map((wanted) => {
    const present = unmatched.get(identity(wanted))?.shift();
    if (present) update(present, wanted);
    return present ?? wanted;
  });
  // Those that go are removed first, so that those that stay need not move. Moving loses the focus.
  for (const child of [...unmatched.values()].flat()) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

const approvals = () => [...document.querySelectorAll("[name=seen]")];
const approvalKeys = () => approvals().map((field) => field.form.action + field.value).join();

// Asking again, rather than holding a stream, works on any replica and checks the session each time.
async function refresh() {
  const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(15000) });
  const text = await response.text();
  if (isLeaving()) return;
  // The session has ended, the role has changed or the thing is gone, and a whole page says which.
  if (response.type === "opaqueredirect" || [403, 404].includes(response.status)) return location.reload();
  const fresh = new DOMParser().parseFromString(text, "text/html").body;
  if (!("live" in fresh.dataset)) throw new Error(`the gateway answered ${response.status}`);
  const before = approvalKeys();
  updateChildren(document.body, fresh);
  // A device must not be able to slip another command under a click that is on its way.
  if (approvalKeys() === before) return;
  for (const button of approvals().map((field) => field.form.querySelector("button"))) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), 2000);
  }
}

async function follow() {
  if (!document.hidden) {
    const hasFailed = await refresh().then(() => false, () => true);
    document.body.classList.toggle("stale", hasFailed && !isLeaving());
  }
  setTimeout(follow, 1500);
}

addEventListener("DOMContentLoaded", () => "live" in document.body.dataset && setTimeout(follow, 1000));
