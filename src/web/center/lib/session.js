// The connection to the service, who is signed in, and where their token is kept.

import { Client, backOff, is } from "./client.js";
import { setClock } from "./time.js";

/** @import { Caller } from "./types.js" */

const server = new URL("../../", import.meta.url);
/** Services behind one proxy share an origin, and so its storage. */
const SUFFIX = server.pathname === "/" ? "" : `:${server.pathname}`;
const TOKEN = `taskyard.token${SUFFIX}`;
/**
 * A random mark, kept for the device and again beside a tab's token. Signing out removes the
 * device's, which voids the token of every tab, even one that is asleep or on another site.
 */
const MARK = `taskyard.session${SUFFIX}`;

/** Fires "refused" when the token is refused, and "connection" when `isOnline` changes. */
export const session = Object.assign(new EventTarget(), {
  isOnline: true,
  /** @type {Caller} */
  caller: {},
});

export const client = new Client({
  server,
  onAnswer(error) {
    setOnline(!is(error, "UNAVAILABLE", "UNKNOWN") || error?.reason === "OVERLOADED");
    if (is(error, "UNAUTHENTICATED")) session.dispatchEvent(new Event("refused"));
  },
});

/** @param {boolean} isOnline */
function setOnline(isOnline) {
  if (session.isOnline === isOnline) return;
  session.isOnline = isOnline;
  session.dispatchEvent(new Event("connection"));
  if (!isOnline) awaitService();
}

/** Finds out when the service is back, since a page with a form makes no calls of its own. */
async function awaitService() {
  for (let failures = 0; !session.isOnline; failures++) {
    await backOff(failures);
    const options = { signal: AbortSignal.timeout(5000) };
    const response = await fetch(client.url("/readyz"), options).catch(() => undefined);
    if (response?.ok) setOnline(true);
  }
}

/** @param {"read" | "submit" | "admin"} role */
export const may = (role) => session.caller.roles?.includes(role) ?? false;

/** Asks who the token stands for. */
export async function identify() {
  const caller = await client.call("NodeService/GetCaller", {}, { timeout: 10_000 });
  if (caller.time) setClock(caller.time);
  return (session.caller = caller);
}

/** Thirty-two random hexadecimal digits. `randomUUID` would need HTTPS. */
export const randomId = () =>
  [...crypto.getRandomValues(new Uint8Array(16))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");

function storedToken() {
  if (sessionStorage.getItem(MARK) !== localStorage.getItem(MARK)) forgetInTab();
  return sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN) ?? "";
}

function forgetInTab() {
  sessionStorage.removeItem(TOKEN);
  sessionStorage.removeItem(MARK);
}

/** Takes up the token of an earlier visit, and leaves the page whenever that has been signed out. */
export function resume() {
  client.token = storedToken();
  function check() {
    if (!session.caller.name || storedToken() === client.token) return;
    client.token = "";
    // Nothing that the token could see stays on the screen or in memory.
    document.body.replaceChildren();
    location.reload();
  }
  for (const event of ["storage", "pageshow", "focus"]) addEventListener(event, check);
  document.addEventListener("visibilitychange", () => document.hidden || check());
  session.addEventListener("signed-out", check);
}

/**
 * @param {string} token
 * @param {boolean} stays Whether it is kept on the device, and not only for this tab.
 */
export async function signIn(token, stays) {
  client.token = token;
  await identify();
  const mark = localStorage.getItem(MARK) ?? randomId();
  localStorage.setItem(MARK, mark);
  sessionStorage.setItem(MARK, mark);
  sessionStorage.setItem(TOKEN, token);
  if (stays) localStorage.setItem(TOKEN, token);
}

/** Signs out every tab. */
export function signOut() {
  forgetInTab();
  localStorage.removeItem(TOKEN);
  localStorage.removeItem(MARK);
  session.dispatchEvent(new Event("signed-out"));
}

/** Drops a token that the service has refused. Other tabs may have better ones. */
export function forgetToken() {
  if (localStorage.getItem(TOKEN) === client.token) localStorage.removeItem(TOKEN);
  forgetInTab();
  [client.token, session.caller] = ["", {}];
}
