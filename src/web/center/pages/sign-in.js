// Signing in with a token, and where it is kept.

import { call, is, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { checkbox, field, form } from "../parts/forms.js";

const STORED = "taskyard.token";

/** Takes up the token of an earlier visit, if there is one. */
export function restoreToken() {
  session.token = sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED) ?? "";
}

export function forgetToken() {
  session.token = "";
  sessionStorage.removeItem(STORED);
  localStorage.removeItem(STORED);
}

/** @param {() => void} signedIn */
export function signInForm(signedIn) {
  const hint = "The secret of a [tokens.NAME] section in the server's configuration.";
  const token = {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "[ -~]+",
  };
  const fields = [
    field("Token", "token", token, hint),
    checkbox("Stay signed in on this device", "stay"),
  ];
  /** @param {import("../parts/forms.js").Values} values */
  async function run(values) {
    session.token = values("token");
    try {
      await call("QueueService/ListQueues", { pageSize: 1 });
    } catch (cause) {
      if (is(cause, "UNAUTHENTICATED")) throw new Error("That token was not accepted.", { cause });
      if (!is(cause, "PERMISSION_DENIED")) throw cause;
      // The token is good, but cannot read.
      history.replaceState(null, "", "#/submit");
    }
    (values("stay") ? localStorage : sessionStorage).setItem(STORED, session.token);
    signedIn();
  }
  return h(
    "main",
    { class: "card padded sign-in" },
    h("img", { src: "center/icon.svg", alt: "", width: 44, height: 44 }),
    h("h1", {}, "Sign in to Taskyard"),
    form(fields, { label: "Sign in", run }),
  );
}
