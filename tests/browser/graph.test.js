import assert from "node:assert/strict";
import { many, press, scenario, see } from "./support.js";

const chain = (length, kindOf) =>
  many(length, (n) => ({
    id: `step-${n + 1}`,
    kind: kindOf(n + 1),
    dependsOn: n ? [`step-${n}`] : [],
  }));

/** Whether a box lies within the graph's frame. */
const isInView = (box) =>
  box.evaluate((it) => {
    const [own, frame] = [it, it.closest(".frame")].map((element) =>
      element.getBoundingClientRect(),
    );
    return (
      own.left >= frame.left &&
      own.right <= frame.right &&
      own.top >= frame.top &&
      own.bottom <= frame.bottom
    );
  });

scenario(
  "a chain is shown both ways, and follows a retry elsewhere",
  "",
  async ({ page, server, open }) => {
    await server.submit(...chain(5, (n) => (n === 2 ? "gate" : "echo")));
    await server.finished("step-5");
    await page.setViewportSize({ width: 360, height: 700 });
    await open("/#/task?id=step-3");
    await see(page, "5 tasks");
    const boxes = await page.locator(".graph foreignObject div").allInnerTexts();
    const standings = ["succeeded", "failed", "did not run", "did not run", "did not run"];
    assert.deepEqual(
      boxes,
      standings.map((standing, n) => `step-${n + 1}\n${standing}`),
    );
    assert.ok(await isInView(page.locator(".graph .failed rect")));

    await server.go();
    await server.call("TaskService/Retry", { id: "step-2" });
    await page.locator(".graph .succeeded").nth(4).waitFor();
    await page.locator("h1 .badge.succeeded").waitFor();
  },
);

scenario(
  "among hundreds of steps with long titles, the one that failed is in view",
  "",
  async ({ page, server, open }) => {
    const steps = chain(300, (n) => (n === 200 ? "gate" : "group"));
    const title = ({ id }) => `Export every order of the northern region, ${id}`;
    await server.submit(...steps.map((step) => ({ ...step, title: title(step) })));
    await server.finished("step-300");
    await open("/#/task?id=step-300");
    await see(page, "300 tasks");
    assert.equal(new Set(await page.locator(".graph strong").allTextContents()).size, 300);
    assert.ok(await isInView(page.locator(".graph .failed rect")));
    await press(page, "This task");
    assert.ok(await isInView(page.locator(".graph [aria-current] rect")));
  },
);
