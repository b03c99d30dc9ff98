// Conveniences for pages that also work without them. All markup comes from the gateway.
"use strict";

document.addEventListener("click", async (event) => {
  const control = event.target.closest("[data-confirm], [data-copy], [data-back]");
  if (!control) return;
  if ("confirm" in control.dataset) {
    if (!confirm(control.dataset.confirm)) event.preventDefault();
  } else if ("copy" in control.dataset) {
    await navigator.clipboard.writeText(control.previousElementSibling.textContent);
    control.textContent = "Copied";
    setTimeout(() => (control.textContent = "Copy"), 1500);
  } else if (history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

const local = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});
for (const time of document.querySelectorAll("time")) {
  time.title = time.textContent;
  time.textContent = local.format(new Date(time.dateTime));
}

// Asking again, rather than holding a stream, works on any replica and checks the session each time.
const part = document.querySelector("[data-live]");
let shown = part?.innerHTML;
const approvals = () => [...part.querySelectorAll("form")].filter((form) => form.seen);

async function refresh() {
  const response = await fetch(location.href, { redirect: "manual" });
  if (response.type === "opaqueredirect" || response.status === 404) return location.reload();
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(part.id);
  if (!fresh) throw new Error(`the gateway answered ${response.status}`);
  if (fresh.innerHTML === shown) return;
  shown = fresh.innerHTML;
  const before = approvals().map((form) => form.seen.value).join();
  part.replaceChildren(...fresh.childNodes);
  // A device must not be able to slip another command under a click that is on its way.
  if (approvals().map((form) => form.seen.value).join() === before) return;
  for (const button of approvals().map((form) => form.querySelector("button"))) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), 2000);
  }
}

async function follow() {
  if (!document.hidden) part.classList.toggle("stale", await refresh().then(() => false, () => true));
  setTimeout(follow, 1500);
}

if (part) setTimeout(follow, 1000);
