// Drives headless Chromium: chromium.js EXECUTABLE. Each line in is [verb, ...arguments], and gets one out.
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const browser = await chromium.launch({
  executablePath: process.argv[2],
  args: ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"],
});
let page, complaints;

const verbs = {
  async fresh(options) {
    await page?.context().close();
    page = await (await browser.newContext(options)).newPage();
    page.setDefaultTimeout(60_000);
    complaints = [];
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (line) => line.text().includes("Content Security Policy") && complaints.push(line.text()));
    page.on("dialog", (dialog) => (dialog.type() === "confirm" || complaints.push(dialog.message())) && dialog.accept());
  },
  open: async (url) => (await page.goto(url)).status(),
  fill: (label, text) => page.getByLabel(label).fill(text),
  uncheck: (label) => page.getByRole("checkbox", { name: label }).uncheck(),
  async press(name) {
    const [button, link] = ["button", "link"].map((role) => page.getByRole(role, { name, exact: true }));
    await Promise.all([page.waitForEvent("load"), button.or(link).first().click()]);
  },
  see: (text) => page.getByText(text).first().waitFor(),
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
