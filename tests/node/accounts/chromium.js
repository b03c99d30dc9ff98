// Drives headless Chromium: chromium.js EXECUTABLE. Each line in is [verb, ...arguments], and gets one out.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const browser = await chromium.launch({
  executablePath: process.argv[2],
  args: ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"],
});
let page, complaints, questions, agrees;

function control(name) {
  const [button, link] = ["button", "link"].map((role) => page.getByRole(role, { name, exact: true }));
  return button.or(link).first();
}

// A label is matched whole if there is such a one, and otherwise in part.
async function field(label) {
  const whole = page.getByLabel(label, { exact: true });
  return (await whole.count()) ? whole : page.getByLabel(label);
}

const loading = (action) => Promise.all([page.waitForEvent("load"), action()]).then(() => null);

const verbs = {
  async fresh(options) {
    await page?.context().close();
    page = await (await browser.newContext(options)).newPage();
    page.setDefaultTimeout(60_000);
    complaints = [];
    questions = [];
    agrees = true;
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (line) => line.text().includes("Content Security Policy") && complaints.push(line.text()));
    page.on("dialog", (dialog) => {
      (dialog.type() === "confirm" ? questions : complaints).push(dialog.message());
      return agrees ? dialog.accept() : dialog.dismiss();
    });
  },
  open: async (url) => (await page.goto(url)).status(),
  reload: async () => (await page.reload()).status(),
  fill: async (label, text) => (await field(label)).fill(text),
  choose: async (label, option) => void (await (await field(label)).selectOption({ label: option })),
  entry: async (label) => (await field(label)).inputValue(),
  check: async (label) => (await field(label)).check(),
  uncheck: (label) => page.getByRole("checkbox", { name: label }).first().uncheck(),
  ticked: (name) => page.locator(`[name="${name}"]:checked`).evaluateAll((boxes) => boxes.map((box) => box.value)),
  press: (name) => loading(() => control(name).click()),
  click: (selector) => page.locator(selector).first().click(),
  enter: () => loading(() => page.keyboard.press("Enter")),
  doubleClick: (name) => loading(() => control(name).dblclick()),
  // A double click so slow that the next page has come before its second half.
  async slowDoubleClick(name) {
    await verbs.press(name);
    await page.evaluate("new Promise(requestAnimationFrame)");
    await control(name).hover();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
  },
  // Sends a button's form twice at once behind the page's back, as if the replies were lost, and presses it.
  async pressThrice(name) {
    await control(name).evaluate((button) => {
      const body = new URLSearchParams(new FormData(button.form, button));
      const send = async () => (await fetch(button.form.action, { method: "POST", body, redirect: "manual" })).text();
      return Promise.all([send(), send()]);
    });
    await verbs.press(name);
  },
  // Presses a button and answers its question with no. Returns the question.
  async pressAndCancel(name) {
    agrees = false;
    await control(name).click();
    agrees = true;
    return questions.at(-1);
  },
  async download(name, path) {
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name }).click()]);
    await download.saveAs(path);
    return download.suggestedFilename();
  },
  see: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
  lose: (text) => page.getByText(text).filter({ visible: true }).first().waitFor({ state: "detached" }),
  has: async (name) => (await control(name).count()) > 0,
  focus: (name) => control(name).focus(),
  // The error that a screen reader gives for a field.
  async error(label) {
    const id = await (await field(label)).and(page.locator("[aria-invalid]")).getAttribute("aria-describedby");
    return page.locator(`[id="${id}"]`).innerText();
  },
  evaluate: (script) => page.evaluate(script),
  all: (selector) => page.locator(selector).allInnerTexts(),
  forgetCookies: () => page.context().clearCookies(),
  // What axe finds, at any level of seriousness.
  async axe(script) {
    if (await page.evaluate("!window.axe")) await page.evaluate(readFileSync(script, "utf8"));
    const { violations } = await page.evaluate("axe.run({ resultTypes: ['violations'] })");
    return violations.map(({ impact, id, nodes }) => `${impact} ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
  },
  read: (selector) => page.locator(selector).first().innerText(),
  url: () => page.url(),
  complaints: () => complaints,
  overflows: () => page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth"),
  async look(width, height, colorScheme) {
    await page.setViewportSize({ width, height });
    await page.emulateMedia({ colorScheme });
  },
  shoot: async (path) => void (await page.screenshot({ path, fullPage: true })),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [verb, ...rest] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: (await verbs[verb](...rest)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: `${error.message}\n${await page?.innerText("body")}` }));
  }
}
await browser.close();
