import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["dist"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: "error" } },
  ...typescript.configs.recommended.map((rules) => ({ ...rules, files: ["**/*.{ts,mts,cts}"] })),
  ...typescript.configs.recommendedTypeCheckedOnly.map((rules) => ({
    ...rules,
    files: ["src/**"],
  })),
  { files: ["src/**"], languageOptions: { parserOptions: { projectService: true } } },
];
