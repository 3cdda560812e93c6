// Checks a value with any validator that follows Standard Schema (standardschema.dev).

import { InvalidValue } from "./errors.js";

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Verdict<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** A validator from zod, Valibot, ArkType or the like, which takes `Input` and gives `Output`. */
export interface Schema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Verdict<Output> | Promise<Verdict<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

/** The validator's output, or an error that names each field at fault. */
export async function validate(schema: Schema, value: unknown): Promise<unknown> {
  const verdict = await schema["~standard"].validate(value);
  if (!verdict.issues) return verdict.value;
  if (value === null) {
    // An absent input arrives as null, but a schema may expect undefined.
    const absent = await schema["~standard"].validate(undefined);
    if (!absent.issues) return absent.value;
  }
  throw new InvalidValue(verdict.issues.map(describe).join("; "));
}

function describe({ message, path = [] }: Issue): string {
  const keys = path.map((step) => (typeof step === "object" ? step.key : step));
  const place = keys.map((key) => (typeof key === "number" ? `[${key}]` : `.${String(key)}`));
  return `input${place.join("")}: ${message}`;
}
