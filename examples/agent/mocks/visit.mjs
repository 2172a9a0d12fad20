#!/usr/bin/env node
// A $BROWSER that signs in at the mock issuer, which is at $MOCK_PORT under the certificate $MOCK_CA.
// usage: visit.mjs URL
import { readFileSync } from "node:fs";

import { Browser } from "./browser.mjs";

const browser = new Browser(Number(process.env.MOCK_PORT), readFileSync(process.env.MOCK_CA ?? "mock.pem"));
await fetch(await browser.authorize(new URL(process.argv[2])));
