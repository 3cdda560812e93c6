// The form that asks for a token.

import { is } from "../lib/client.js";
import { h } from "../lib/dom.js";
import { signIn } from "../lib/session.js";
import { checkbox, field, form } from "../parts/forms.js";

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
    try {
      await signIn(values("token"), Boolean(values("stay")));
    } catch (cause) {
      if (!is(cause, "UNAUTHENTICATED")) throw cause;
      throw new Error("That token was not accepted.", { cause });
    }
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
