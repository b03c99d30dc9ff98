// .ci/lint runs eslint from the top of the checkout, so the paths here start there.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["tests/**/*.{js,mjs}"], languageOptions: { globals: globals.node } },
  { files: ["broker/**/*.js"], languageOptions: { globals: globals.browser, sourceType: "script" } },
];
