const { browser, node } = require("globals");

const pages = "src/console/web/**";

module.exports = [
  require("@eslint/js").configs.recommended,
  { ignores: [pages], languageOptions: { globals: node } },
  // The console's tests hand functions to a browser.
  { files: [pages + "/*.mjs", "tests/console/**/*.mjs"], languageOptions: { globals: browser } },
];
